// Loads better-sqlite3. It is a peer dependency, so the app's package manager decides whether it is there, in which
// version, and whether its native addon is built. Each way in which that goes wrong gets one line with the remedy.
// The rest of the source imports only types from better-sqlite3.
import { createRequire } from 'node:module';
import type Sqlite from 'better-sqlite3';
import { codeOf, errorMessage, HoldfastError } from '../../util/errors.ts';

/** better-sqlite3 13 needs this version of Node-API, which came with Node 22.14. Without it, the process crashes. */
const NODE_API_OF_13 = 10;

let driver: typeof Sqlite | undefined;

/** The `Database` class of better-sqlite3. Throws if that is missing or cannot run here. It loads no native code. */
export function loadDriver(): typeof Sqlite {
  driver ??= requireDriver();
  return driver;
}

/** Opens a connection. The first one loads the native addon. */
export function openDatabase(path: string, options: Sqlite.Options): Sqlite.Database {
  const Database = loadDriver();
  try {
    return new Database(path, options);
  } catch (cause) {
    if (!isAddonFailure(cause)) throw cause;
    const remedy = 'Let your package manager run its install script, and rebuild it: npm rebuild better-sqlite3';
    const problem = `better-sqlite3 is not built for Node ${process.versions.node}`;
    throw new HoldfastError('unsupported', `${problem}. ${remedy} (with pnpm: pnpm approve-builds)`, { cause });
  }
}

/** An error as the driver itself throws them, so that it is handled like those. */
export function sqliteError(message: string, code: string): Error {
  const { SqliteError } = loadDriver();
  return new SqliteError(message, code);
}

function requireDriver(): typeof Sqlite {
  // CommonJS has no `import.meta.url`. The names below are literals, so that bundlers and file tracers can see them.
  const require = createRequire(import.meta.url ?? __filename);
  const runs13 = Number(process.versions.napi) >= NODE_API_OF_13;
  const remedy = `Add better-sqlite3@${runs13 ? 13 : 12} to your app's dependencies`;
  let version: string;
  try {
    version = require('better-sqlite3/package.json').version;
  } catch (cause) {
    if (codeOf(cause) !== 'MODULE_NOT_FOUND') throw cause;
    throw new HoldfastError('unsupported', `better-sqlite3 is not installed. ${remedy}`);
  }
  if (Number.parseInt(version, 10) >= 13 && !runs13) {
    const problem = `better-sqlite3 ${version} needs Node 22.14 or later, and this is Node ${process.versions.node}`;
    throw new HoldfastError('unsupported', `${problem}. ${remedy}`);
  }
  return require('better-sqlite3');
}

/** Whether the addon was never built, or was built for another version of Node. */
function isAddonFailure(error: unknown): boolean {
  const code = codeOf(error);
  return (
    code === 'ERR_DLOPEN_FAILED' || code === 'MODULE_NOT_FOUND' || errorMessage(error).includes('the bindings file')
  );
}
