import { once } from 'node:events';
import { lstatSync } from 'node:fs';
import { connect } from 'node:net';
import { createMutex } from '../../util/async.ts';
import { codeOf, errorMessage } from '../../util/errors.ts';
import { clearInterval, setInterval } from '../../util/timers.ts';

const CHECK_EVERY_MS = 1000;

/** Checking a path and binding it are two steps, so the sockets of one process take turns. */
const runExclusive = createMutex();

/** A bound `ipc://` path. Its file is all that leads peers to the socket, and anyone can remove or replace it. */
export class IpcPath {
  /** False while the path leads to another socket, or to none. */
  reachable = true;
  readonly #path: string;
  readonly #bind: () => Promise<void>;
  readonly #report: (error: Error) => void;
  #inode: number | undefined;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(path: string, bind: () => Promise<void>, report: (error: Error) => void) {
    this.#path = path;
    this.#bind = bind;
    this.#report = report;
  }

  bind(): Promise<void> {
    return runExclusive(async () => {
      await checkPathIsFree(this.#path);
      await this.#bind();
      this.#inode = inodeOf(this.#path);
      if (!this.#closed) this.#timer ??= setInterval(() => void this.#check(), CHECK_EVERY_MS).unref();
    });
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#timer);
  }

  async #check(): Promise<void> {
    let result = 'It has been bound again';
    try {
      if (inodeOf(this.#path) === this.#inode) return;
      await this.bind();
      this.reachable = true;
    } catch (error) {
      this.reachable = false;
      result = `No new peer can reach this socket: ${errorMessage(error)}`;
    }
    if (!this.#closed) this.#report(new Error(`${this.#path} was removed or replaced. ${result}`));
  }
}

function inodeOf(path: string): number | undefined {
  return lstatSync(path, { throwIfNoEntry: false })?.ino;
}

/** Before libzmq binds a path, it deletes whatever is there. So this rejects unless that is a socket nobody listens on. */
async function checkPathIsFree(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Error('a file that is not a socket is at that path');
  const probe = connect({ path });
  try {
    await once(probe, 'connect');
  } catch (error) {
    if (codeOf(error) === 'ECONNREFUSED' || codeOf(error) === 'ENOENT') return;
    throw error;
  } finally {
    probe.destroy();
  }
  throw Object.assign(new Error('Address already in use'), { code: 'EADDRINUSE' });
}
