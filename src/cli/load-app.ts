// Runs the module that --app names, and all that it imports.
//
// esbuild turns TypeScript into JavaScript as the app's tsconfig.json says, which is also how tsx does it. jiti finds
// and runs the modules. It lets any file use top-level await, `import.meta`, `require` and `__dirname` together,
// whatever "type" its package has, where Node and tsx allow a file only some of them.
import { createRequire } from 'node:module';
import { dirname, extname, resolve } from 'node:path';
import type { TransformOptions as EsbuildOptions } from 'esbuild';
import { getTsconfig, type TsConfigJson } from 'get-tsconfig';
import { createJiti, type Jiti, type TransformOptions } from 'jiti';
import { reasonOf } from '../support/errors.ts';
import { whileLoadingApp } from '../support/loading.ts';

type Exported = { default?: unknown } | undefined;
type CompilerOptions = TsConfigJson.CompilerOptions;

const LOADERS: Record<string, EsbuildOptions['loader']> = {
  '.ts': 'ts',
  '.mts': 'ts',
  '.cts': 'ts',
  '.tsx': 'tsx',
  '.jsx': 'jsx',
};

/** Resolves with the module's default export, or with the module if it has none. */
export async function importApp(file: string): Promise<Exported> {
  const path = resolve(file);
  try {
    return await whileLoadingApp(() => createLoader(path).import<Exported>(path, { default: true }));
  } catch (cause) {
    const reason = reasonOf(cause).split('\nRequire stack')[0]?.replace(/\s+/g, ' ');
    throw new Error(`Cannot load ${file}: ${reason} (HOLDFAST_DEBUG=1 shows where)`, { cause });
  }
}

function createLoader(app: string): Jiti {
  const compilerOptions = getTsconfig(dirname(app))?.config.compilerOptions ?? {};
  // This instance only lends its transform, which is Babel with a cache on disk.
  const babel = createJiti(app, { sourceMaps: true });
  const loader = createJiti(app, {
    tsconfigPaths: true,
    extensions: [...(babel.options.extensions ?? []), '.jsx'],
    // The cache is keyed by a file's text alone, so it would outlive a change to tsconfig.json.
    fsCache: false,
    transform: (file) => ({ code: withSourceMap(compile(file, compilerOptions, babel), file) }),
  });
  process.setSourceMapsEnabled(true);
  // A library may require the app's files by itself, as an ORM does with its entities. It must get the same modules.
  for (const extension of Object.keys(LOADERS)) {
    createRequire(app).extensions[extension] = (module, filename) => {
      module.exports = loader(filename);
    };
  }
  return loader;
}

/** Gives the body of the function that jiti runs as the module, followed by its source map. */
function compile(file: TransformOptions, options: CompilerOptions, babel: Jiti): string {
  const { source, filename = '', ts, async } = file;
  const loader = LOADERS[extname(filename)];
  if (!loader) return babel.transform({ source, filename, ts, async });
  // It is loaded here, since an app in plain JavaScript does not need it.
  const { transformSync }: typeof import('esbuild') = createRequire(import.meta.url)('esbuild');
  const { code } = transformSync(source, {
    loader,
    sourcefile: filename,
    sourcemap: 'inline',
    target: `node${process.versions.node}`,
    tsconfigRaw: JSON.stringify({ compilerOptions: options }),
    // esbuild renames some classes, and ORMs name tables after them. Elsewhere this is left off, because it adds
    // calls that break a function which is sent away as text, as in Playwright's `page.evaluate`.
    keepNames: /\bclass\b/.test(source),
  });
  if (options.emitDecoratorMetadata && code.includes('__decorateClass(')) {
    // Only Babel emits the types that dependency injection reads. It cannot compile a decorated field, though,
    // and then leaves one of these names in its output.
    const withTypes = babel.transform({ source, filename, ts, async });
    if (!/__JITI_ERROR__|_initializerWarningHelper/.test(withTypes)) return withTypes;
  }
  return babel.transform({ source: code, filename, async });
}

/**
 * Node reads a source map only from code that it compiles as a module, and jiti runs code as a plain script. So jiti
 * gets a stub, which has Node compile the real code and passes jiti's arguments on. The code keeps its line numbers.
 */
function withSourceMap(code: string, { async }: TransformOptions): string {
  const parameters = 'exports, require, module, __filename, __dirname, jitiImport, jitiESMResolve';
  const wrapped = `return ${async ? 'async ' : ''}function (${parameters}) { ${code}\n}`;
  return `return module._compile(${JSON.stringify(wrapped)}, __filename)(${parameters});`;
}
