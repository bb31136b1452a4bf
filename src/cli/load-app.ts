// Runs the module that --app names, and all that it imports.
import { dirname, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { getTsconfig } from 'get-tsconfig';
import { whileLoadingApp } from '../util/cli-guard.ts';
import { errorMessage } from '../util/errors.ts';

type Exported = { default?: unknown } | undefined;

/** Resolves with the module's default export, or with the module if it has none. */
export async function importApp(file: string): Promise<Exported> {
  try {
    return await whileLoadingApp(() => importTypeScript(resolve(file)));
  } catch (cause) {
    const reason = errorMessage(cause).split('\nRequire stack')[0]?.replace(/\s+/g, ' ');
    throw new Error(`Cannot load ${file}: ${reason} (HOLDFAST_DEBUG=1 shows where)`, { cause });
  }
}

async function importTypeScript(path: string): Promise<Exported> {
  // tsx would look for tsconfig.json in the working directory, which need not be the app's.
  const tsconfig = getTsconfig(dirname(path))?.path;
  if (tsconfig) process.env.TSX_TSCONFIG_PATH ??= tsconfig;
  (await import('tsx/cjs/api')).register();
  (await import('tsx/esm/api')).register();
  try {
    const loaded = await import(pathToFileURL(path).href);
    return loaded.default ?? loaded;
  } catch (error) {
    if (!errorMessage(error).includes('Top-level await is currently not supported')) throw error;
    // Outside a package of type "module", tsx compiles to CommonJS, which cannot wait. jiti can.
    const { createJiti } = await import('jiti');
    return createJiti(path, { tsconfigPaths: true }).import<Exported>(path, { default: true });
  }
}
