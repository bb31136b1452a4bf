import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';

/** Resolves with the server's URL. It lasts until the command exits. */
export async function serve(listener: RequestListener, port: number, host: string): Promise<string> {
  const server = createServer(listener).listen(port, host);
  await once(server, 'listening');
  return `http://${host.includes(':') ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}
