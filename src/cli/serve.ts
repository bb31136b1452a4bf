import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';

/** Resolves with the server's URL. It lasts until the command exits. */
export async function serve(listener: RequestListener, port: number, host: string): Promise<string> {
  const server = createServer(listener).listen(port, host);
  await once(server, 'listening');
  return `http://${host.includes(':') ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}

/** Resolves at the first SIGINT or SIGTERM. The second ends the process at once. */
export function signalled(): Promise<void> {
  return new Promise((resolve) => {
    let count = 0;
    const onSignal = (): void => (count++ === 0 ? resolve() : process.exit(130));
    process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
  });
}
