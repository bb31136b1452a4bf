import { unescape as unescapeUtf8 } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import { HoldfastError, inspectShort } from '../../util/errors.ts';
import * as opt from '../../util/options.ts';

export interface RabbitmqOptions {
  /** `'quorum'` replicates the work and dead queues across a cluster. Default `'classic'`. */
  queueType?: 'classic' | 'quorum';
  /**
   * Where held jobs wait. `'durable'`, the default, loses none. `'expiring'` uses self-deleting classic queues, which
   * can lose jobs if the broker is killed; it is for fleets that share them, and brokers without quorum queues.
   */
  holds?: 'durable' | 'expiring';
  /** Retries and delayed jobs wait for the next multiple of this. Default '1s'. */
  retryGranularity?: opt.Duration;
  /** The same for deferrals. Default '1s'. */
  deferGranularity?: opt.Duration;
  /** How long an enqueue waits for a broker that is away or blocked, before it rejects. Default '30s'. */
  enqueueTimeout?: opt.Duration;
  /** A connection that is silent for twice this long counts as lost. Default '20s', or the URL's `heartbeat`. */
  heartbeat?: opt.Duration;
  /** Shown by the broker, with ' publisher', ' consumer' or ' admin' added. Default 'holdfast'. */
  connectionName?: string;
  /** For `amqps:` URLs: `ca`, `cert`, `key` and whatever else `tls.connect` takes. */
  tls?: ConnectionOptions;
}

export interface Settings {
  readonly urls: readonly URL[];
  readonly queueType: 'classic' | 'quorum';
  readonly holds: 'durable' | 'expiring';
  readonly retryGranularity: number;
  readonly deferGranularity: number;
  readonly enqueueTimeout: number;
  readonly connectionName: string;
  readonly tls: object;
}

const urlRule: opt.Rule<URL> = {
  accepts: 'an amqp:// or amqps:// URL, with any special characters in its password percent-encoded',
  secret: true,
  read(value, name) {
    // The parser would drop a tab or a line break without a word.
    if (typeof value !== 'string' || /\p{Cc}/u.test(value.trim()) || !URL.canParse(value)) return undefined;
    const url = new URL(value);
    // An unescaped '/', '?' or '#' in a password moves its start into the host, where errors would show it.
    if (!url.hostname || !/^amqps?:$/.test(url.protocol) || url.hash || `${url.pathname}${url.search}`.includes('@'))
      return undefined;
    for (const [key, text] of url.searchParams) {
      const problem = problemWithParameter(key, text);
      if (problem)
        throw new HoldfastError('invalid-option', `${name} has the parameter ${inspectShort(key)}, ${problem}`);
    }
    return url;
  },
};

/** Other clients take more from a URL than amqplib does. Passing over one of these would connect in another way. */
function problemWithParameter(key: string, text: string): string | undefined {
  if (key === 'heartbeat' && !/^\d+$/.test(text)) return 'which must be a whole number of seconds';
  if (/ssl|tls|cert|key|verify|server_name/i.test(key)) return 'which is not read. Use amqps:// and the tls option';
  if (/vhost|user|pass/i.test(key)) return 'which is not read. Write amqp://user:password@host/vhost';
  return undefined;
}

/** amqplib would read the percent-encoded bytes as Latin-1, and so get every other letter wrong. */
export function credentialsOf({ username, password }: URL): [user: string, password: string] {
  return username || password ? [unescapeUtf8(username), unescapeUtf8(password)] : ['guest', 'guest'];
}

const rules = {
  queueType: opt.oneOf('classic', 'quorum'),
  holds: opt.oneOf('durable', 'expiring'),
  retryGranularity: opt.positiveDuration,
  deferGranularity: opt.positiveDuration,
  enqueueTimeout: opt.positiveDuration,
  heartbeat: opt.positiveDuration,
  connectionName: opt.identifier,
  tls: opt.record,
};

export function parseSettings(url: unknown, options: unknown): Settings {
  const { heartbeat, ...given } = opt.parseOptions('rabbitmq', options, rules);
  const urls = (Array.isArray(url) && url.length > 0 ? url : [url]).map((one) =>
    opt.parseValue('rabbitmq: the URL', one, urlRule),
  );
  if (given.tls && Object.keys(given.tls).length > 0 && urls.some(({ protocol }) => protocol === 'amqp:'))
    throw new HoldfastError('invalid-option', 'rabbitmq: tls is set, but amqp:// is not encrypted. Use amqps://');
  for (const { searchParams } of urls) {
    if (heartbeat || !searchParams.has('heartbeat'))
      searchParams.set('heartbeat', `${Math.ceil((heartbeat ?? 20_000) / 1000)}`);
  }
  return {
    urls,
    queueType: 'classic',
    holds: 'durable',
    retryGranularity: 1000,
    deferGranularity: 1000,
    enqueueTimeout: 30_000,
    connectionName: 'holdfast',
    tls: {},
    ...given,
  };
}

/** A URL without its credentials. */
export function addressOf({ protocol, hostname, port, pathname }: URL): string {
  const vhost = /^(|\/|\/%2f)$/i.test(pathname) ? '' : pathname;
  return `${protocol}//${hostname}:${port || (protocol === 'amqps:' ? 5671 : 5672)}${vhost}`;
}
