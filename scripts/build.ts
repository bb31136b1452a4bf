import { execSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
execSync('tsc', { stdio: 'inherit' });
chmodSync('dist/cli/main.js', 0o755);

await build({
  entryPoints: ['main.tsx', 'style.css'].map((file) => ({ in: `src/dashboard/client/${file}`, out: 'client' })),
  outdir: 'dist/dashboard',
  bundle: true,
  minify: true,
  banner: { js: `/*! Includes Preact.\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` },
});
