// A web server that enqueues a job for each request, and its visitors.
import { once } from 'node:events';
import { createServer, request, type Server } from 'node:http';
import { json } from 'node:stream/consumers';
import { paced } from './load.ts';
import { payloadMaker } from './payloads.ts';
import type { Client, Environment, Payload, Workload } from './system.ts';

export async function serve(client: Client, { webPort }: Environment): Promise<Server> {
  const server = createServer(async (incoming, response) => {
    await client.enqueue((await json(incoming)) as Payload);
    response.writeHead(202).end();
  });
  await once(server.listen(webPort, '127.0.0.1'), 'listening');
  return server;
}

export function visit(workload: Workload, { webPort }: Environment): Promise<void> {
  const make = payloadMaker(workload);
  return paced(workload, async (n) => {
    const post = request({ host: '127.0.0.1', port: webPort, method: 'POST' }).end(JSON.stringify(make(n)));
    (await once(post, 'response'))[0].resume();
  });
}
