import { randomBytes, timingSafeEqual } from 'node:crypto';
import { findQueues } from '../admin/find-queues.ts';
import { createDashboard } from '../dashboard/index.ts';
import { onStopSignal } from '../util/signals.ts';
import { outputFailed, print } from './output.ts';
import { serve } from './serve.ts';
import { loadSources, type TargetFlags } from './target.ts';

export async function dashboard(
  flags: TargetFlags & { port: number; readOnly?: boolean; hide?: string[] },
): Promise<void> {
  const sources = await loadSources(flags);
  // A wrong address or file shows here, and not first in the browser.
  await Promise.all((await findQueues(sources)).map(({ admin, name }) => admin.isPaused(name)));
  const token = Buffer.from(randomBytes(24).toString('base64url'));
  const authorize = ({ url }: Request): boolean => {
    const given = Buffer.from(new URL(url).searchParams.get('token') ?? '');
    return given.length === token.length && timingSafeEqual(given, token);
  };
  const { node } = createDashboard({ sources, authorize, readOnly: flags.readOnly, hideFields: flags.hide });
  print(`The dashboard is at ${await serve(node, flags.port, '127.0.0.1')}/?token=${token}`);
  await Promise.race([new Promise<void>(onStopSignal), outputFailed]);
}
