import { once } from 'node:events';
import { lstatSync } from 'node:fs';
import { connect } from 'node:net';
import { codeOf } from '../../support/errors.ts';

/** Before libzmq binds a path, it deletes whatever is there. So this rejects unless that is a socket nobody listens on. */
export async function checkPathIsFree(path: string): Promise<void> {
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
