import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** Below the range that the system gives to outgoing connections, so the port stays free across a restart. */
export async function freePort(): Promise<number> {
  for (;;) {
    const server = createServer().listen(10_000 + Math.floor(Math.random() * 20_000), '127.0.0.1');
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    const { port } = server.address() as AddressInfo;
    await once(server.close(), 'close');
    return port;
  }
}

export async function listening(port: number, gaveUp: () => string | undefined = () => undefined): Promise<void> {
  for (const deadline = Date.now() + 90_000; Date.now() < deadline; await sleep(50)) {
    const reason = gaveUp();
    if (reason) throw new Error(reason);
    const socket = connect(port, '127.0.0.1');
    const open = await once(socket, 'connect').then(Boolean, () => false);
    socket.destroy();
    if (open) return;
  }
  throw new Error(`Nothing listens on port ${port}`);
}
