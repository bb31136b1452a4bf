import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** A TCP proxy on loopback whose connections can be cut, stalled or refused. */
export async function startProxy(targetPort: number) {
  const sockets = new Set<Socket>();
  let refusing = false;
  const server = createServer({ noDelay: true }, (client) => {
    if (refusing) return void client.destroy();
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(from);
      from
        .on('error', () => {})
        .on('close', () => {
          sockets.delete(from);
          to.destroy();
        });
      from.pipe(to);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const cut = (): void => {
    for (const socket of sockets) socket.destroy();
  };
  return {
    port: (server.address() as AddressInfo).port,
    cut,
    /** The open connections go silent for good. New ones work. */
    stall(): void {
      for (const socket of sockets) socket.unpipe().pause();
    },
    refuse(value: boolean): void {
      refusing = value;
      if (value) cut();
    },
    close(): void {
      server.close();
      cut();
    },
  };
}
