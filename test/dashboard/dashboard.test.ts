import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { delimiter, join } from 'node:path';
import express from 'express';
import Fastify from 'fastify';
import { handle, schedule } from 'holdfast';
import { createDashboard } from 'holdfast/dashboard';
import { memory } from 'holdfast/memory';
import { rabbitmq } from 'holdfast/rabbitmq';
import { sqlite } from 'holdfast/sqlite';
import { Hono } from 'hono';
import { chromium } from 'playwright-core';
import { describe, expect, onTestFinished, test } from 'vitest';
import { url as amqpUrl, withoutBroker } from '../backends/rabbitmq/support.ts';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { needing } from '../support/needs.ts';
import { node } from '../support/process.ts';
import { scratchFile } from '../support/scratch.ts';

const HOSTILE = '<img src=x onerror="document.title=1"></script>';

/** A queue with 30 dead letters of one kind, two of another, a held job and a schedule. Its worker has stopped. */
async function troubled(backend) {
  const { producer, admin, work } = fixture(backend);
  const job = jobOn({ concurrency: 1 });
  const fail = ({ n }) => Promise.reject(new Error(n < 2 ? HOSTILE : `order ${n} timed out`));
  const worker = await work(handle(job, fail, { retry: { maxAttempts: 1 } }), {
    schedules: [schedule(job, '0 9 29 2 *', { n: 0 })],
  });
  await producer.enqueueMany(
    job,
    upTo(32).map((n) => ({ n, note: HOSTILE, card: { Secret: 'hunter2' } })),
    { headers: { secret: 'hunter2' } },
  );
  await producer.enqueue(job, { n: 99 }, { delay: '1h' });
  await expect.poll(async () => (await admin.counts(job)).dead).toBe(32);
  await worker.stop();
  return { worker, name: job.queue.name, admin, counts: () => admin.counts(job) };
}

async function listen(listener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

describe('the handler', () => {
  async function open(options) {
    const { worker, name, counts } = await troubled(memory());
    const dashboard = createDashboard({ sources: [worker], authorize: () => true, ...options });
    const call = (api, init) => dashboard(new Request(`http://app.test/jobs?api=${api}&queue=0:${name}`, init));
    return { dashboard, call, counts, name };
  }
  const post = (headers = { origin: 'http://app.test' }) => ({ method: 'POST', headers });

  test('is closed unless authorize gives true', async () => {
    expect(() => createDashboard({ sources: [] })).toThrow('authorize is required');
    for (const [verdict, status] of [
      [false, 403],
      ['yes', 403],
      [undefined, 403],
      [Response.redirect('http://app.test/login'), 302],
    ]) {
      const { dashboard, call } = await open({ authorize: async () => verdict });
      expect([(await dashboard(new Request('http://app.test/'))).status, (await call('dead')).status]).toEqual([
        status,
        status,
      ]);
    }
  });

  test('changes nothing for a GET, another origin, or in read-only mode', async () => {
    const { call, counts } = await open();
    const others = [
      {},
      { origin: 'http://other.test' },
      { origin: 'null' },
      { origin: 'http://app.test', 'sec-fetch-site': 'same-site' },
    ];
    for (const headers of others) expect((await call('purge', post(headers))).status).toBe(403);
    expect((await call('purge')).status).toBe(404);
    expect((await (await open({ readOnly: true })).call('purge', post())).status).toBe(403);
    expect((await counts()).dead).toBe(32);
    expect(await (await call('purge', post())).json()).toBe(32);
  });

  test('never sends a hidden field', async () => {
    expect(await (await (await open()).call('dead')).text()).toContain('hunter2');
    const text = await (await (await open({ hideFields: ['SECRET'] })).call('dead')).text();
    expect([text.includes('hunter2'), text.includes('[hidden]')]).toEqual([false, true]);
  });

  test('mounts under a path in Express, Fastify and Hono', async () => {
    const { dashboard, name } = await open();
    const fastify = Fastify().all('/ops/jobs', (request, reply) => dashboard.node(request.raw, reply.hijack().raw));
    await fastify.ready();
    const hono = new Hono().mount('/ops/jobs', dashboard);
    const servers = [
      [await listen(express().use(express.json()).use('/ops/jobs', dashboard.node)), fetch],
      [await listen(fastify.routing), fetch],
      ['http://app.test', hono.request],
    ];
    for (const [origin, send] of servers) {
      expect(await (await send(`${origin}/ops/jobs`)).text()).toContain('<title>holdfast</title>');
      expect((await send(`${origin}/ops/jobs?api=pause&queue=0:${name}`, post({ origin }))).status).toBe(200);
    }
  });
});

const onPath = process.env.PATH.split(delimiter).flatMap((dir) =>
  ['chromium', 'google-chrome'].map((name) => join(dir, name)),
);
const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
const withoutChromium = !executablePath && 'no Chromium: apt-get install chromium, or set CHROMIUM';

async function browse(address, options) {
  const browser = await chromium.launch({ executablePath });
  onTestFinished(() => browser.close());
  const page = await browser.newPage(options);
  const strays = [];
  page.on('request', (request) => request.url().startsWith(new URL(address).origin) || strays.push(request.url()));
  page
    .on('pageerror', (error) => strays.push(error))
    .on('console', (line) => line.type() === 'error' && strays.push(line.text()));
  await page.goto(address);
  return { page, strays, button: (name) => page.getByRole('button', { name }) };
}

async function repairsInBrowser(address, { counts, admin, name }) {
  const { page, strays, button } = await browse(address);
  await button(/^2 <img/).click();
  await button('Redrive all 2').waitFor();
  await expect.poll(() => page.locator('[aria-labelledby=dead-letters] summary').count()).toBe(2);
  await page.locator('[aria-labelledby=dead-letters] summary').first().press('Enter');
  await page.getByText('"n": 0').waitFor();
  expect(await page.locator('details[open] pre').allTextContents()).toEqual([
    expect.stringContaining('<img src=x'),
    expect.stringMatching(/^Error: <img.*\n +at /s),
    expect.stringContaining('secret'),
  ]);
  await page.locator('details[open]').getByRole('button', { name: 'Redrive this one' }).click();
  await expect.poll(counts).toMatchObject({ ready: 1, dead: 31 });

  await button(/^30 order/).click();
  await button('Next').click();
  await expect.poll(() => page.getByRole('checkbox').count()).toBe(5);
  for (const index of [0, 1]) await page.getByRole('checkbox').nth(index).press('Space');
  page.once('dialog', (dialog) => dialog.dismiss());
  await button('Delete 2 selected').click();
  page.once('dialog', (dialog) => dialog.accept());
  await button('Delete 2 selected').click();
  await button('Redrive all 28').click();
  await expect.poll(counts).toMatchObject({ ready: 29, dead: 1 });

  await button('Pause queue').click();
  await button('Resume queue').waitFor();
  expect(await admin.isPaused(name)).toBe(true);
  await page.getByText('0 9 29 2 *').waitFor();
  await expect.poll(() => page.locator('.counts .ready dd').textContent()).toBe('29');
  expect([await page.title(), await page.locator('img').count(), strays]).toEqual(['holdfast', 0, []]);
}

needing(withoutChromium, 'in Chromium', () => {
  test('the command serves it behind a token, and dead letters can be read, redriven and deleted', async () => {
    const file = scratchFile();
    const state = await troubled(sqlite(file));
    const command = node(['dist/cli/main.js', 'dashboard', '--url', file]);
    await command.saw('token=');
    const [address] = command.stdout.match(/http:\/\/127\.0\.0\.1\S+/);
    for (const wrong of [address.split('?')[0], `${address.slice(0, -2)}xx`])
      expect((await fetch(wrong)).status).toBe(403);
    await repairsInBrowser(address, state);
    expect(await command.kill('SIGINT')).toMatchObject({ code: 0 });
  });

  test('on a dark phone it fits the width, and read-only has no way to change anything', async () => {
    const { worker } = await troubled(memory());
    const address = await listen(createDashboard({ sources: [worker], authorize: () => true, readOnly: true }).node);
    const { page, button } = await browse(address, { viewport: { width: 360, height: 740 }, colorScheme: 'dark' });
    await page.locator('[aria-labelledby=held] summary').click();
    await page.locator('summary').first().click();
    const seen = await page.evaluate(() => [
      document.documentElement.scrollWidth,
      getComputedStyle(document.body).backgroundColor,
    ]);
    expect([...seen, await button(/Redrive|Delete|Pause/).count()]).toEqual([360, 'rgb(15, 18, 23)', 0]);
  });
});

needing(withoutChromium || withoutBroker, 'in Chromium on RabbitMQ', () => {
  test('dead letters can be read, redriven and deleted', async () => {
    const state = await troubled(rabbitmq(amqpUrl));
    await repairsInBrowser(
      await listen(createDashboard({ sources: [state.worker], authorize: () => true }).node),
      state,
    );
  });
});
