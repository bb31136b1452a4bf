import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { freePort, listening } from './ports.ts';

/** Debian's command on the PATH is a wrapper that changes user, so the script behind it comes first. */
export function findBroker(): string | undefined {
  const onPath = (process.env.PATH ?? '').split(delimiter).map((dir) => join(dir, 'rabbitmq-server'));
  return [process.env.RABBITMQ_SERVER ?? '', '/usr/lib/rabbitmq/bin/rabbitmq-server', ...onPath].find(existsSync);
}

export const NO_BROKER =
  'no RabbitMQ: install it (apt-get install rabbitmq-server), or set AMQP_URL or RABBITMQ_SERVER';

/** A private RabbitMQ node on loopback, with its own folder, ports and process group. */
export class Broker {
  readonly port: number;
  readonly url: string;
  readonly node: string;
  readonly #dir = mkdtempSync(join(tmpdir(), 'holdfast-rabbit-'));
  readonly #script = findBroker() as string;
  readonly #env: NodeJS.ProcessEnv;
  #process: ChildProcess | undefined;
  #epmd: ChildProcess | undefined;

  private constructor(port: number, distPort: number, epmdPort: number) {
    this.port = port;
    this.url = `amqp://guest:guest@127.0.0.1:${port}`;
    this.node = `holdfast${port}@localhost`;
    const file = (name: string, text: string): string => {
      writeFileSync(join(this.#dir, name), text, { mode: 0o600 });
      return join(this.#dir, name);
    };
    file('.erlang.cookie', 'holdfast-test');
    this.#env = {
      PATH: `${dirname(this.#script)}${delimiter}${process.env.PATH}`,
      HOME: this.#dir,
      LANG: 'C.UTF-8',
      ERL_EPMD_PORT: `${epmdPort}`,
      ERL_EPMD_ADDRESS: '127.0.0.1',
      RABBITMQ_NODENAME: this.node,
      RABBITMQ_DIST_PORT: `${distPort}`,
      RABBITMQ_MNESIA_BASE: join(this.#dir, 'data'),
      RABBITMQ_LOG_BASE: this.#dir,
      RABBITMQ_CONFIG_FILE: join(this.#dir, 'rabbitmq.conf'),
      RABBITMQ_CONF_ENV_FILE: file('env.conf', ''),
      RABBITMQ_ENABLED_PLUGINS_FILE: file('plugins', '[].'),
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
        '-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none',
    };
  }

  /** `definitions` are users, policies and the like, in the form that the broker exports them. */
  static async start(config = '', definitions?: object): Promise<Broker> {
    return (await Broker.cluster(1, config, definitions))[0] as Broker;
  }

  static async cluster(size: number, config = '', definitions?: object): Promise<Broker[]> {
    const epmdPort = await freePort();
    const nodes: Broker[] = [];
    while (nodes.length < size) nodes.push(new Broker(await freePort(), await freePort(), epmdPort));
    const peers =
      size > 1 ? nodes.map(({ node }, n) => `cluster_formation.classic_config.nodes.${n + 1} = ${node}\n`) : [];
    for (const node of nodes) {
      const file = join(node.#dir, 'definitions.json');
      if (definitions) writeFileSync(file, JSON.stringify(definitions));
      const load = definitions ? `load_definitions = ${file}\n` : '';
      writeFileSync(
        join(node.#dir, 'rabbitmq.conf'),
        `listeners.tcp.1 = 127.0.0.1:${node.port}\n${peers.join('')}${load}${config}\n`,
      );
    }
    const first = nodes[0] as Broker;
    first.#epmd = spawn('epmd', [], { env: first.#env, stdio: 'ignore' });
    await listening(epmdPort);
    await Promise.all(nodes.map((node) => node.restart()));
    return nodes;
  }

  async restart(): Promise<void> {
    const child = spawn(this.#script, [], { env: this.#env, cwd: this.#dir, detached: true });
    this.#process = child;
    const output: Buffer[] = [];
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => output.push(chunk));
    process.on('exit', this.#killNow);
    await listening(this.port, () =>
      child.exitCode === null ? undefined : `RabbitMQ did not start:\n${output.join('')}`,
    );
  }

  /** SIGKILL. */
  async kill(): Promise<void> {
    const closed = this.#process?.exitCode === null && once(this.#process, 'close');
    this.#killNow();
    await closed;
  }

  async ctl(...args: string[]): Promise<string> {
    const command = join(dirname(this.#script), 'rabbitmqctl');
    return (await promisify(execFile)(command, ['-q', '-n', this.node, ...args], { env: this.#env })).stdout;
  }

  async remove(): Promise<void> {
    await this.kill();
    this.#epmd?.kill();
    rmSync(this.#dir, { recursive: true, force: true });
  }

  readonly #killNow = (): void => {
    process.off('exit', this.#killNow);
    if (this.#process?.pid && this.#process.exitCode === null) process.kill(-this.#process.pid, 'SIGKILL');
    this.#process = undefined;
  };
}
