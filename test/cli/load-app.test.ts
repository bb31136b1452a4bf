import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { write } from '../support/packed.ts';
import { node, root } from '../support/process.ts';
import { scratchDir } from '../support/scratch.ts';

const WORKER = `
  import { createWorker, defineMessage, handle } from 'holdfast';
  import { memory } from 'holdfast/memory';
  export default createWorker({ backend: memory(), handlers: [handle(defineMessage('m'), () => {})] });`;

/** A project whose app is in a folder of its own, so that nothing can be found from the working directory. */
function project(files) {
  const cwd = scratchDir();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(root, join(cwd, 'node_modules/holdfast'));
  write(join(cwd, 'app'), files);
  return cwd;
}

const load = (cwd) => node([join(root, 'dist/cli/main.js'), 'stats', '--app', 'app/main.ts'], { cwd }).ended;

/** What the app has logged as it loaded. */
async function logOf(cwd) {
  const { code, stdout, stderr } = await load(cwd);
  expect(code, stderr).toBe(0);
  return stdout.match(/^> (.*)/m)[1];
}

test('decorated fields and path aliases follow a tsconfig.json that extends another', async () => {
  const cwd = project({
    'base.json': { compilerOptions: { experimentalDecorators: true, target: 'es2020', paths: { '@/*': ['./lib/*'] } } },
    'tsconfig.json': { extends: './base.json' },
    'lib/invoice.ts': `
      export const columns: string[] = [];
      const Column = (target: object, name: string) => void columns.push(target.constructor.name + '.' + name);
      export class Invoice {
        @Column id!: number;
        @Column note: string;
        @Column total = 7;
        static create() { return new Invoice(); }
      }`,
    'main.ts': `
      import { columns, Invoice } from '@/invoice.js';
      console.log('>', columns.join(), Object.entries(Invoice.create()).join());${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('Invoice.id,Invoice.note,Invoice.total total,7');
});

test('standard decorators, accessors, using and JSX work', async () => {
  const cwd = project({
    'tsconfig.json': { compilerOptions: { allowJs: true, jsx: 'react', jsxFactory: 'h' } },
    'mail.tsx': 'const h = (tag: string) => tag; export const mail = <p />;',
    'plain.jsx': 'const h = (tag) => tag; export const plain = <b />;',
    'main.ts': `
      import { mail } from './mail';
      import { plain } from './plain';
      const seen: string[] = [];
      const note = (_: unknown, { kind }: DecoratorContext) => void seen.push(kind);
      class Invoice { @note accessor total = 7; }
      { using _ = { [Symbol.dispose]: () => seen.push('disposed') }; }
      console.log('>', seen.join(), new Invoice().total, mail, plain);${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('accessor,disposed 7 p b');
});

test('a change to tsconfig.json alone takes effect', async () => {
  const cwd = project({
    'main.ts': `const count = (...args: unknown[]) => console.log('>', args.length); @count class A {}${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('2');
  write(cwd, { 'app/tsconfig.json': { compilerOptions: { experimentalDecorators: true } } });
  expect(await logOf(cwd)).toBe('1');
});

test.each(['commonjs', 'module'])('top-level await works in a package of type %s', async (type) => {
  const cwd = project({
    'package.json': { type },
    'later.ts': 'export const three: number = await Promise.resolve(3);',
    'main.ts': `const { three } = await import('./later'); console.log('>', three);${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('3');
});

test('files that share an import can be imported at once, by a subpath too', async () => {
  const handler = "import { value } from '#shared'; export const seen: number = value;";
  const cwd = project({
    'package.json': { type: 'module', imports: { '#shared': './shared.js' } },
    'shared.ts': 'export const value: number = 1;',
    'a.ts': handler,
    'b.ts': handler,
    'main.ts': `
      const { url } = import.meta;
      const modules = await Promise.all([import('./a'), import('./b')]);
      console.log('>', modules.map(({ seen }) => seen).join(), url.endsWith('main.ts'));${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('1,1 true');
});

test("a library that requires the app's TypeScript gets the same module", async () => {
  const cwd = project({
    'node_modules/orm/index.js': 'exports.load = (path) => require(path);',
    'first.ts': 'export class First { id?: number }',
    'second.ts': 'export class Second { id?: number }',
    'main.ts': `
      import { load } from 'orm';
      import { First } from './first';
      const { Second } = load(__dirname + '/second.ts');
      console.log('>', load(__dirname + '/first.ts').First === First, require('./second').Second === Second);
      ${WORKER}`,
  });
  expect(await logOf(cwd)).toBe('true true');
});

test('a stack has the line and column of the source', async () => {
  const lines = [
    'interface Unused {',
    '  a: 1;',
    '}',
    'const note = () => {};',
    'class Invoice {',
    '  where(): string { return new Error().stack; }',
    '  @note total = 7;',
    '}',
    "console.log('>', new Invoice().where().split('\\n')[1]);",
  ];
  const cwd = project({ 'main.ts': lines.join('\n') + WORKER });
  expect(await logOf(cwd)).toMatch(/\/app\/main\.ts:6:28\)$/);
});

test('a syntax error is one line with its place', async () => {
  const { code, stderr } = await load(project({ 'main.ts': "import './bad';", 'bad.ts': '\nconst = 1;' }));
  expect(code).toBe(1);
  expect(stderr).toMatch(/^holdfast: Cannot load app\/main.ts: .*bad\.ts:2:6.*\n$/);
});
