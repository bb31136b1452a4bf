import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

/** Serves `/customers/C/pages/P`, ten orders a page, to at most `perSecond` calls a second. */
export async function startApi(perSecond: number): Promise<{ url: string; close(): void }> {
  let calls: number[] = [];
  const server = createServer((request, response) => {
    calls = calls.filter((time) => time > Date.now() - 1000);
    if (calls.length >= perSecond) return void response.writeHead(429, { 'retry-after': '1' }).end();
    calls.push(Date.now());
    const [, , customer, , page] = String(request.url).split('/');
    response.end(
      JSON.stringify(
        Array.from({ length: 10 }, (_, line) => ({ id: `${customer}-${page}-${line}`, cents: 100 * line })),
      ),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, close: () => server.close() };
}
