import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { root } from './process.ts';
import { scratchDir } from './scratch.ts';

export const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
export const dependencies = Object.keys(manifest.dependencies);
export const peers = Object.keys(manifest.peerDependencies);

/** Packs holdfast for the tests of one file, and gives the path of the tarball. */
export function pack() {
  const packed = mkdtempSync(join(tmpdir(), 'holdfast-pack-'));
  // npm builds before it packs, whatever it is told, and that would pull dist from under the other tests.
  beforeAll(() => {
    const source = join(packed, 'source');
    mkdirSync(source);
    execFileSync('cp', ['-r', ...manifest.files, 'README.md', 'LICENSE', source], { cwd: root });
    writeFileSync(join(source, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }));
    execFileSync('npm', ['pack', '--silent', '--pack-destination', packed], { cwd: source });
  });
  afterAll(() => rmSync(packed, { recursive: true }));
  return join(packed, `holdfast-${manifest.version}.tgz`);
}

/** Lends a project some of the checkout's packages. */
export function link(project, names) {
  for (const name of names) {
    mkdirSync(dirname(join(project, 'node_modules', name)), { recursive: true });
    symlinkSync(join(root, 'node_modules', name), join(project, 'node_modules', name));
  }
}

/** A project outside the checkout with the tarball unpacked, and no other packages than the ones named. */
export function unpack(tarball, names) {
  const project = scratchDir();
  mkdirSync(join(project, 'node_modules/holdfast'), { recursive: true });
  execFileSync('tar', ['-xzf', tarball, '--strip-components=1', '-C', join(project, 'node_modules/holdfast')]);
  link(project, names);
  return project;
}

/** Writes files into a project. An object is written as JSON. */
export function write(project, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(project, name)), { recursive: true });
    writeFileSync(join(project, name), typeof content === 'string' ? content : JSON.stringify(content));
  }
}

/** Copies a program from test/fixtures/package into a project. */
export function copyFixture(name, project, as = name) {
  cpSync(join(root, 'test/fixtures/package', name), join(project, as));
}
