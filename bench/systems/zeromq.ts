import { setTimeout as sleep } from 'node:timers/promises';
import { Dealer, Pull, Push, Router, Subscriber, XPublisher } from 'zeromq';
import { checker } from '../payloads.ts';
import type { Open, Payload } from '../system.ts';

/** A socket takes one send at a time, so callers line up behind one writer. */
function writerFor(socket: {
  send(frames: (string | Buffer)[]): Promise<void>;
}): (frames: (string | Buffer)[]) => Promise<void> {
  // A full publisher that may not drop refuses at once, and does not wait like the others.
  const send = (frames: (string | Buffer)[]): Promise<void> =>
    socket instanceof XPublisher
      ? socket.send(frames).catch(() => sleep(1).then(() => send(frames)))
      : socket.send(frames);
  let last = Promise.resolve();
  return (frames) => {
    last = last.then(() => send(frames));
    return last;
  };
}

/** The bare library with the same three frames and JSON. */
export const open: Open = async (workload, { zmqPort }) => {
  const { pattern = 'queue', slots = 16, slow, workers, queues = 1 } = workload;
  const check = checker(workload);
  const endpoint = `tcp://127.0.0.1:${zmqPort}`;
  const out = { queue: () => new Push(), fanout: () => new XPublisher({ noDrop: true }), rpc: () => new Dealer() }[
    pattern
  ]();
  const into = {
    queue: () => new Pull(),
    fanout: () => new Subscriber(),
    rpc: () => new Router({ sendHighWaterMark: 0 }),
  }[pattern]();
  const send = writerFor(out);
  const waiting = new Map<string, (reply: unknown) => void>();
  let connected: Promise<unknown> | true | undefined;

  async function connect(): Promise<void> {
    await (workers ? out.bind(endpoint) : out.connect(endpoint));
    if (out instanceof XPublisher) await out.receive();
    if (out instanceof Dealer) void readReplies(out);
    connected = true;
  }

  async function readReplies(dealer: Dealer): Promise<void> {
    for await (const [, headers, body] of dealer) {
      waiting.get(String(headers))?.(JSON.parse(String(body)));
      waiting.delete(String(headers));
    }
  }

  async function enqueue(payload: Payload): Promise<unknown> {
    connected ??= connect();
    if (connected !== true) await connected;
    if (pattern !== 'rpc') return send([`jobs${payload.n % queues}`, '', JSON.stringify(check(payload))]);
    const headers = `correlation-id: ${payload.n}`;
    void send(['jobs0', headers, JSON.stringify(payload)]);
    return new Promise((resolve) => waiting.set(headers, resolve));
  }

  async function serve(run: (payload: Payload) => Promise<void>): Promise<void> {
    const reply = into instanceof Router && writerFor(into);
    let running = 0;
    let freed = (): void => {};
    for await (const frames of into) {
      const payload = check(JSON.parse(String(frames.at(-1))));
      // Quick handlers are fastest one after another. Slow ones need slots.
      if (!slow) await run(payload);
      else {
        void run(payload).then(() => {
          running--;
          freed();
        });
        if (++running === slots)
          await new Promise<void>((resolve) => {
            freed = resolve;
          });
      }
      if (reply) void reply([frames[0] as Buffer, 'reply', frames[2] as Buffer, JSON.stringify(payload.n)]);
    }
  }

  return {
    enqueue,
    enqueueMany: (payloads) => Promise.all(payloads.map(enqueue)),
    async work(run) {
      if (into instanceof Subscriber) into.subscribe('jobs');
      await (workers ? into.connect(endpoint) : into.bind(endpoint));
      void serve(run);
    },
    async close() {
      out.close();
      into.close();
    },
  };
};
