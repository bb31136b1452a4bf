import type { ConnectionOptions } from 'node:tls';
import * as opt from '../../support/options.ts';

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
  /** Shown by the broker, with ' publisher' or ' consumer' added. Default 'holdfast'. */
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
  read(value) {
    const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
    // An unescaped '/', '?' or '#' in a password moves its start into the host, where errors would show it.
    const sound =
      url?.hostname && /^amqps?:$/.test(url.protocol) && !`${url.pathname}${url.search}${url.hash}`.includes('@');
    return sound ? url : undefined;
  },
};

const rules = {
  queueType: opt.oneOf('classic', 'quorum'),
  holds: opt.oneOf('durable', 'expiring'),
  retryGranularity: opt.period,
  deferGranularity: opt.period,
  enqueueTimeout: opt.period,
  heartbeat: opt.period,
  connectionName: opt.label,
  tls: opt.record,
};

export function readSettings(url: unknown, options: unknown): Settings {
  const { heartbeat, ...given } = opt.readOptions('rabbitmq', options, rules);
  const urls = (Array.isArray(url) && url.length > 0 ? url : [url]).map((one) =>
    opt.readValue('rabbitmq: the URL', one, urlRule),
  );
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
