import { HoldfastError } from '../../util/errors.ts';
import * as opt from '../../util/options.ts';
import { UNEXPANDED_VARIABLE } from '../../util/text.ts';
import type { Backend } from '../backend.ts';
import { backendRule } from '../errors.ts';

export type Pattern = 'queue' | 'fanout' | 'rpc';

interface CommonOptions {
  /**
   * Where copies, dead letters and delayed sends wait. Default: a SQLite file under `.holdfast/` in the working
   * directory. `memory()` loses them with the process. A store that you pass is yours to close.
   */
  store?: Backend;
  /** How long an enqueue waits for a peer, and a closing socket for its last messages to leave. Default '5s'. */
  sendTimeout?: opt.Duration;
  /** How many messages each side buffers before the sender is held back. Default 1,000. */
  highWaterMark?: number;
  /** A larger frame is not sent, and a peer that sends one is disconnected. Default 8 MiB and 64 KiB. */
  maxFrameBytes?: number;
}

/** Keys are 40 characters of Z85, as `curveKeyPair()` from zeromq gives them. */
export interface BindOptions extends CommonOptions {
  /** `tcp://host:port` or `ipc://path`. With port 0, `address` tells which port was taken. */
  bind: string;
  /** Encrypts, and admits only the clients whose public keys are listed. */
  curve?: { secretKey: string; clients: readonly string[] };
  /** Allows listening beyond loopback without `curve`. Anyone who can reach the port can then use it. */
  insecure?: boolean;
}

export interface ConnectOptions extends CommonOptions {
  connect: string;
  curve?: { serverKey: string; publicKey: string; secretKey: string };
}

export type ZmqOptions = BindOptions | ConnectOptions;

export interface Settings {
  readonly pattern: Pattern;
  readonly binds: boolean;
  readonly endpoint: string;
  readonly store: Backend | undefined;
  readonly sendTimeout: number;
  readonly highWaterMark: number;
  readonly maxFrameBytes: number;
  readonly curve: { secretKey?: string; publicKey?: string; serverKey?: string; clients?: string[] } | undefined;
}

const TCP = /^tcp:\/\/(?<host>[^/\s@]+):(?<port>\d{1,5}|\*)$/;
/** A path that starts with `~` or has outer space is refused, since libzmq would take it literally. */
const IPC = /^ipc:\/\/[^~\s](.*\S)?$/;

/** libzmq takes a port beyond 65535 for a smaller one, and waits for ever on a wildcard that it should connect to. */
function isEndpoint(value: unknown, wildcards: boolean): boolean {
  if (typeof value !== 'string') return false;
  const { host, port } = TCP.exec(value)?.groups ?? {};
  if (!host) return IPC.test(value) && !UNEXPANDED_VARIABLE.test(value);
  if (Number(port) > 65_535) return false;
  return wildcards || (host !== '*' && Number(port) > 0);
}

const bindRule = opt.matching<string>(
  'an endpoint like tcp://127.0.0.1:5555 or ipc:///run/jobs.sock, with a port up to 65535 and no ~ or $VARIABLE',
  (value) => isEndpoint(value, true),
);
const connectRule = opt.matching<string>(
  'an endpoint like tcp://127.0.0.1:5555 or ipc:///run/jobs.sock, with a port from 1 to 65535 and no *, ~ or $VARIABLE',
  (value) => isEndpoint(value, false),
);
const keyRule = {
  ...opt.matching<string>(
    'a CURVE key of 40 Z85 characters',
    (key) => typeof key === 'string' && /^[\da-zA-Z.\-:+=^!/*?&<>()[\]{}@%$#]{40}$/.test(key),
  ),
  secret: true,
};
const common = {
  store: backendRule,
  sendTimeout: opt.positiveDuration,
  highWaterMark: opt.integer(1, 2 ** 31 - 1),
  maxFrameBytes: opt.integer(1),
};
const secretly = <T>(rule: opt.Rule<T>): opt.Rule<T> => ({ ...rule, secret: true });
// A server needs no public key, but takes one so that a key pair can be spread in.
const serverKeys = { secretKey: keyRule, publicKey: keyRule, clients: opt.listOf(keyRule) };
const clientKeys = { serverKey: keyRule, publicKey: keyRule, secretKey: keyRule };
const bindRules = { bind: bindRule, curve: secretly(opt.nested(serverKeys)), insecure: opt.flag, ...common };
const connectRules = { connect: connectRule, curve: secretly(opt.nested(clientKeys)), ...common };

const LOOPBACK = /^(ipc:|tcp:\/\/(127(\.\d+){3}|\[::1\]):[^:]+$)/;

export function parseSettings(where: string, pattern: Pattern, options: unknown): Settings {
  const binds = opt.record.read(options, '')?.bind !== undefined;
  const read: opt.Options<typeof bindRules> & opt.Options<typeof connectRules> = binds
    ? opt.parseOptions(where, options, bindRules)
    : opt.parseOptions(where, options, connectRules);
  const {
    store,
    curve,
    insecure,
    sendTimeout = 5000,
    highWaterMark = 1000,
    maxFrameBytes = (8 << 20) + (64 << 10),
  } = read;
  // libzmq resolves names when it connects, but not when it binds.
  const endpoint = opt
    .required(`${where}: bind or connect`, read.bind ?? read.connect)
    .replace('//localhost:', '//127.0.0.1:');
  for (const key of binds ? (['secretKey', 'clients'] as const) : (['serverKey', 'publicKey', 'secretKey'] as const)) {
    if (curve) opt.required(`${where}: curve.${key}`, curve[key]);
  }
  if (binds && !curve && !insecure && !LOOPBACK.test(endpoint)) {
    const ways =
      'Set curve: { secretKey, clients }, or insecure: true on a network that you trust, as RustStream peers need';
    throw new HoldfastError(
      'invalid-option',
      `${where}: ${endpoint} would be open to anyone who can reach it. ${ways}`,
    );
  }
  return { pattern, binds, endpoint, store, curve, sendTimeout, highWaterMark, maxFrameBytes };
}
