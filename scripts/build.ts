import { execSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

const { exports, bin } = JSON.parse(readFileSync('package.json', 'utf8'));
const outputs: string[] = [...Object.values<string>(exports).filter((file) => file.endsWith('.js')), bin.holdfast];

async function bundleClient(file: string): Promise<string> {
  const banner = { js: `/*! Includes Preact.\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` };
  const { outputFiles } = await build({
    entryPoints: [`src/dashboard/client/${file}`],
    bundle: true,
    minify: true,
    write: false,
    banner,
  });
  return JSON.stringify(outputFiles[0]?.text);
}

rmSync('dist', { recursive: true, force: true });
execSync('tsc --emitDeclarationOnly', { stdio: 'inherit' });

// A few shared chunks load in a fraction of the time that a hundred small files take. Nothing is minified.
await build({
  entryPoints: outputs.map((file) => file.replace('dist/', 'src/').replace(/\.js$/, '.ts')),
  outdir: 'dist',
  outbase: 'src',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  packages: 'external',
  platform: 'node',
  format: 'esm',
  target: 'node20.19',
  define: { CLIENT_SCRIPT: await bundleClient('main.tsx'), CLIENT_STYLE: await bundleClient('style.css') },
});
chmodSync(bin.holdfast, 0o755);
