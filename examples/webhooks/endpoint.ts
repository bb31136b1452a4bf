import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

function statusFor(line: number, call: number): number {
  if (line % 25 === 0) return 400;
  if (line % 40 === 7) return 500;
  if (line % 20 === 3 && call === 1) return 500;
  if (line % 20 === 12 && call === 1) return 429;
  return 204;
}

/** A receiver of webhooks that is slow, now and then broken or busy, and refuses some for good. */
export async function startEndpoint(latency: number, accepted: (line: number) => void): Promise<Server> {
  const calls = new Map<number, number>();
  const server = createServer(async (request, response) => {
    request.resume();
    const line = Number(request.headers['x-line']);
    const call = (calls.get(line) ?? 0) + 1;
    calls.set(line, call);
    await sleep(latency);
    const status = statusFor(line, call);
    if (status === 204) accepted(line);
    response.writeHead(status, status === 429 ? { 'retry-after': '1' } : {}).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server;
}
