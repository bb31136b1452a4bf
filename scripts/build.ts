// Builds dist/: ES modules for Node and bundlers, and in dist/cjs the same library for tools that need CommonJS.
import { execSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { type BuildOptions, build, type Plugin, transform } from 'esbuild';

const { exports, bin, dependencies, peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const library = Object.values<{ default?: string }>(exports).flatMap((entry) => entry.default ?? []);
const sourceOf = (output: string): string => output.replace('dist/', 'src/').replace(/\.js$/, '.ts');

const licenceOf = (name: string, title: string): string =>
  `/*! Includes ${title}.\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}*/`;

async function bundleClient(file: string): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [`src/dashboard/client/${file}`],
    bundle: true,
    minify: true,
    write: false,
    banner: { js: licenceOf('preact', 'Preact') },
  });
  return JSON.stringify(outputFiles[0]?.text);
}

/** tinyqueue has no CommonJS build, so it is copied into ours, where its licence must go with it. */
const tinyqueueLicence: Plugin = {
  name: 'tinyqueue-licence',
  setup(bundler) {
    bundler.onLoad({ filter: /node_modules.tinyqueue.index\.js$/ }, ({ path }) => ({
      contents: `${licenceOf('tinyqueue', 'tinyqueue')}\n${readFileSync(path, 'utf8')}`,
    }));
  },
};

// A few shared chunks load in a fraction of the time that a hundred small files take. Nothing is minified.
const options = {
  outbase: 'src',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  external: Object.keys({ ...dependencies, ...peerDependencies }),
  plugins: [tinyqueueLicence],
  platform: 'node',
  format: 'esm',
  target: 'node20.19',
  define: { CLIENT_SCRIPT: await bundleClient('main.tsx'), CLIENT_STYLE: await bundleClient('style.css') },
} satisfies BuildOptions;

/** esbuild shares chunks only among ES modules. Converting them one by one keeps a single copy of each class. */
async function buildCommonJs(): Promise<void> {
  const entryPoints = library.map(sourceOf);
  const { outputFiles } = await build({ ...options, entryPoints, outdir: 'dist/cjs', write: false });
  for (const { path, text } of outputFiles) {
    const define = { 'import.meta.url': 'undefined' };
    const { code } = await transform(text, { format: 'cjs', platform: 'node', target: options.target, define });
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, code);
  }
  writeFileSync('dist/cjs/package.json', '{ "type": "commonjs", "sideEffects": false }\n');
}

rmSync('dist', { recursive: true, force: true });
execSync('tsc --emitDeclarationOnly', { stdio: 'inherit' });
// TypeScript takes a declaration for CommonJS or not by the package.json above it, so each build needs its own.
for (const name of readdirSync('dist'))
  if (name !== 'cli') cpSync(`dist/${name}`, `dist/cjs/${name}`, { recursive: true });

await build({ ...options, entryPoints: [...library, bin.holdfast].map(sourceOf), outdir: 'dist' });
await buildCommonJs();
chmodSync(bin.holdfast, 0o755);
