import { Context, Reply, type Socket } from 'zeromq';
import { noop } from '../../util/async.ts';
import { codeOf, errorMessage, HoldfastError } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { IpcPath } from './ipc-path.ts';
import { Peers } from './peers.ts';
import type { Settings } from './settings.ts';

const Z85 = '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#';

function toZ85(key: Buffer): string {
  const words = Array.from({ length: key.length >> 2 }, (_, index) => key.readUInt32BE(index * 4));
  return words.flatMap((word) => [4, 3, 2, 1, 0].map((place) => Z85[Math.floor(word / 85 ** place) % 85])).join('');
}

/** Answers libzmq's question of whom to admit. Without this, anyone who knows the server's public key gets in. */
async function authenticateClients(zap: Reply, clients: readonly string[]): Promise<void> {
  for await (const [version = '', request = '', , , , , key] of zap) {
    const known = key !== undefined && clients.includes(toZ85(key));
    await zap.send([version, request, known ? '200' : '400', known ? 'OK' : 'Unknown key', '', '']);
  }
}

/** A socket at the backend's endpoint, with its limits and encryption. */
export class Endpoint<S extends Socket> {
  readonly socket: S;
  readonly peers: Peers;
  /** With the port that the system chose, once it is bound. */
  address: string;
  readonly #settings: Settings;
  readonly #ipcPath: IpcPath | undefined;
  readonly #zap: Reply | undefined;

  constructor(
    Kind: new (options: object) => S,
    settings: Settings,
    options: object,
    report: (error: Error) => void = noop,
  ) {
    const { endpoint, binds, curve, maxFrameBytes } = settings;
    // There is one ZAP handler to a context, so each list of clients needs a context of its own.
    const own = curve && binds ? { context: new Context() } : undefined;
    const keys = binds
      ? { curveServer: true, zapDomain: 'holdfast' }
      : { curveServerKey: curve?.serverKey, curvePublicKey: curve?.publicKey };
    this.#settings = settings;
    this.#zap = own && new Reply({ ...own, linger: 0 });
    this.address = endpoint;
    // Not ZMTP heartbeats: a worker that holds its sender back reads none, and would be cut off with a full buffer.
    const keepAlive = { tcpKeepalive: 1, tcpKeepaliveIdle: 15, tcpKeepaliveInterval: 5, tcpKeepaliveCount: 3 };
    const security = curve && { ...keys, curveSecretKey: curve.secretKey };
    this.socket = new Kind({
      ...own,
      ...security,
      ...keepAlive,
      ipv6: endpoint.includes('['),
      maxMessageSize: maxFrameBytes,
      ...options,
    });
    this.peers = new Peers(this.socket, settings, report);
    if (binds && endpoint.startsWith('ipc://'))
      this.#ipcPath = new IpcPath(endpoint.slice('ipc://'.length), () => this.socket.bind(endpoint), report);
  }

  /** A bound socket is connected if peers can reach it, and a connecting one if it has reached its peer. */
  get connected(): boolean {
    return this.#settings.binds ? (this.#ipcPath?.reachable ?? true) : this.peers.count > 0;
  }

  async open(): Promise<void> {
    const { endpoint, binds, curve } = this.#settings;
    try {
      await this.#zap?.bind('inproc://zeromq.zap.01');
      if (this.#zap) authenticateClients(this.#zap, curve?.clients ?? []).catch(noop);
      if (!binds) return this.socket.connect(endpoint);
      // libzmq frees a port a moment after its socket has closed, which a quick restart can run into.
      await this.#bind().catch(() => sleep(100).then(() => this.#bind()));
      this.address = this.socket.lastEndpoint ?? endpoint;
    } catch (cause) {
      this.close();
      const hint = codeOf(cause) === 'EADDRINUSE' ? '. If this backend also enqueues, start its worker first' : '';
      throw new HoldfastError(
        'unavailable',
        `Cannot ${binds ? 'bind' : 'connect to'} ${endpoint}: ${errorMessage(cause)}${hint}`,
        { cause },
      );
    }
  }

  /** Ends the connections, while what has already arrived can still be read. Only a bound socket allows that. */
  async stopListening(): Promise<boolean> {
    if (this.#settings.binds) await this.socket.unbind(this.address).catch(noop);
    return this.#settings.binds;
  }

  close(): void {
    this.#ipcPath?.close();
    this.socket.close();
    this.#zap?.close();
  }

  #bind(): Promise<void> {
    return this.#ipcPath?.bind() ?? this.socket.bind(this.#settings.endpoint);
  }
}
