import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer, handle } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Broker } from '../../support/broker.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing } from '../../support/needs.ts';
import { freePort } from '../../support/ports.ts';
import { withoutOwnBroker } from './support.ts';

needing(withoutOwnBroker, 'a broker that is killed or reconfigured', () => {
  const own = {};

  beforeAll(async () => {
    const dir = mkdtempSync(join(tmpdir(), 'holdfast-tls-'));
    const [key, cert] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
    const subject = ['-subj', '/CN=localhost', '-addext', 'subjectAltName=IP:127.0.0.1'];
    execFileSync(
      'openssl',
      ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-keyout', key, '-out', cert, ...subject],
      { stdio: 'ignore' },
    );
    const tlsPort = await freePort();
    const tls = `listeners.ssl.1 = 127.0.0.1:${tlsPort}\nssl_options.certfile = ${cert}\nssl_options.keyfile = ${key}\nssl_options.verify = verify_none`;
    Object.assign(own, {
      dir,
      tlsPort,
      ca: readFileSync(cert),
      broker: await Broker.start(`${tls}\nmax_message_size = 1000000`),
    });
  });

  afterAll(async () => {
    await own.broker?.remove();
    rmSync(own.dir, { recursive: true });
  });

  test('20,000 held jobs survive a SIGKILL during their release, and the same worker finishes them', {
    timeout: 180_000,
  }, async () => {
    const { producer, work } = fixture(rabbitmq(own.broker.url));
    const job = jobOn({ concurrency: 100 });
    const ran = new Set();
    await work(handle(job, (n) => ran.add(n)));
    await producer.enqueueMany(job, upTo(20_000), { delay: '8s' });
    await expect.poll(() => ran.size, { interval: 2 }).toBeGreaterThan(3000);
    await own.broker.kill();
    expect(ran.size).toBeLessThan(20_000);
    await own.broker.restart();
    await expect.poll(() => ran.size, { timeout: 120_000, interval: 100 }).toBe(20_000);
  });

  test('in a memory alarm workers keep acking, and an enqueue and close both settle', async () => {
    const { producer, backend, work } = fixture(rabbitmq(own.broker.url));
    const job = jobOn({ concurrency: 1, prefetch: 1 });
    await producer.enqueueMany(job, upTo(50));
    await own.broker.ctl('set_vm_memory_high_watermark', '0.0000001');
    onTestFinished(() => own.broker.ctl('set_vm_memory_high_watermark', '0.4'));
    const impatient = fixture(rabbitmq(own.broker.url, { enqueueTimeout: 1000 }));
    await expect(impatient.producer.enqueue(jobOn(), 1)).rejects.toThrow('blocked publishers (low on memory)');
    const blocked = producer.enqueue(jobOn(), 1).catch(({ code }) => code);
    const ran = new Set();
    const worker = await work(handle(job, (n) => ran.add(n)));
    await expect.poll(() => ran.size).toBe(50);
    await worker.stop();
    await backend.close();
    expect(await blocked).toBe('closed');
  });

  test("a message over the broker's size limit fails alone", async () => {
    const producer = createProducer({ backend: fixture(rabbitmq(own.broker.url)).backend });
    const job = jobOn();
    const results = await Promise.allSettled(
      ['a', 'x'.repeat(2_000_000), 'b'].map((text) => producer.enqueue(job, text)),
    );
    expect(results.map(({ reason }) => reason?.message)).toEqual([
      undefined,
      expect.stringContaining('larger than'),
      undefined,
    ]);
  });

  test('TLS works with a trusted certificate only, and connections carry their names', async () => {
    const url = `amqps://guest:guest@127.0.0.1:${own.tlsPort}`;
    await expect(fixture(rabbitmq(url)).producer.enqueue(jobOn(), 1)).rejects.toThrow('self-signed certificate');
    await fixture(rabbitmq(url, { tls: { ca: own.ca }, connectionName: 'billing' })).producer.enqueue(jobOn(), 1);
    expect(await own.broker.ctl('list_connections', 'client_properties')).toContain('billing publisher');
  });

  test("steady delays all arrive with both kinds of hold, where the virtual host's default is quorum", async ({
    skip,
  }) => {
    const added = await own.broker.ctl('add_vhost', 'replicated', '--default-queue-type', 'quorum').then(
      () => true,
      () => false,
    );
    if (!added) skip('does not apply: this version has no default queue type');
    await own.broker.ctl('set_permissions', '-p', 'replicated', 'guest', '.*', '.*', '.*');
    const steady = async (holds) => {
      const { producer, work } = fixture(rabbitmq(`${own.broker.url}/replicated`, { holds }));
      const job = jobOn();
      const ran = [];
      await work(handle(job, (n) => ran.push(n)));
      // Three times as long as an expiring queue lives without being declared again.
      for (const n of upTo(24)) await sleep(500, await producer.enqueue(job, n, { delay: '2s' }));
      await expect.poll(() => ran).toEqual(upTo(24));
    };
    await Promise.all(['durable', 'expiring'].map(steady));
  });
});
