// Text that people type is read as its author meant, or refused with the cause.
import { createAdmin, schedule } from 'holdfast';
import { memory } from 'holdfast/memory';
import { rabbitmq } from 'holdfast/rabbitmq';
import { sqlite } from 'holdfast/sqlite';
import { expect, test } from 'vitest';
import { jobOn } from '../support/fixture.ts';

const job = jobOn();

test.each([
  ['6M', 'a month has no fixed length'],
  ['6 M', 'a month has no fixed length'],
  ['3 months', 'a month has no fixed length'],
  ['1h30m', 'must be a duration'],
  ['1,5h', 'must be a duration'],
  ['PT5M', 'must be a duration'],
  ['', 'must be a duration'],
])('the duration %j is refused', async (olderThan, message) => {
  await expect(createAdmin({ backend: memory() }).purge(job, { olderThan })).rejects.toThrow(message);
});

test.each([
  ['6m', 360_000],
  ['1.5h', 5_400_000],
  ['120 minutes', 7_200_000],
  ['2D', 172_800_000],
])('the duration %j is %i ms', (timeout, millis) => {
  expect(jobOn({ timeout }).timeout).toBe(millis);
});

test.each([
  ['0 10 * * ? *', 'If this is from AWS'],
  ['0 12 ? * MON *', 'If this is from AWS'],
  ['? * * * *', '? stands only for a day'],
  ['0 0 12 ? * 2-6', 'count Sunday as 1'],
  ['0 0 */2 * MON', 'some schedulers need both'],
  ['0 0 1 * */2', 'some schedulers need both'],
  ['CRON_TZ=Asia/Tokyo 0 9 * * *', 'illegal characters'],
  ['*/90 * * * *', 'steps cannot be greater'],
])('the cron expression %j is refused', (cron, message) => {
  expect(() => schedule(job, cron, null)).toThrow(message);
});

test.each([
  ['0 0 12 ? * TUE#2', '2027-01-12T12:00Z'],
  ['0 0 12 15 * ?', '2027-01-15T12:00Z'],
  ['0 9 * * 1-5', '2027-01-04T09:00Z'],
  ['0 0 */2 * *', '2027-01-05T00:00Z'],
  [' 30 6 * * *\r', '2027-01-04T06:30Z'],
])('the cron expression %j first ticks at %s', (cron, time) => {
  expect(schedule(job, cron, null).nextAfter(Date.parse('2027-01-04'))).toBe(Date.parse(time));
});

test.each([
  ['EST', 'is an abbreviation'],
  ['BST', 'is an abbreviation'],
  ['ist', 'is an abbreviation'],
  ['Etc/GMT+2', 'opposite sign'],
  ['GMT+2', 'must be an IANA time zone'],
])('the time zone %j is refused', (timezone, message) => {
  expect(() => schedule(job, '@daily', null, { timezone })).toThrow(message);
});

test.each([
  ['file:./dev.db', 'starts with file:'],
  ['$DB_FILE2.db', 'not expanded'],
  ['$(pwd)/jobs.db', 'not expanded'],
  ['sqlite:///jobs.db', 'starts with file: or sqlite:'],
  ['file::memory:', 'holdfast/memory'],
  ['~/jobs.db', 'only a shell expands'],
  ['$HOME/jobs.db', 'not expanded'],
  ['%APPDATA%\\jobs.db', 'not expanded'],
  ['jobs.db\r', 'white space'],
  ['"jobs.db"', 'quotes'],
  ['jobs.db?mode=rwc', 'query'],
  ['data/', 'is a folder'],
  ['guest:hunter2@localhost', /but got a URL$/],
])('the path %j is refused', (path, message) => {
  expect(() => sqlite(path)).toThrow(message);
});

test.each(['./~/jobs.db', 'my jobs/2027-01-02T10:00.db', 'C:\\data\\jobs.db'])(
  'the path %j is taken as it is',
  (path) => {
    expect(sqlite(path).address).toContain(path.replace('./', ''));
  },
);

test.each([
  ['amqp://me:hunter2@host?ssl=true', {}, 'Use amqps://'],
  ['amqp://host?password=hunter2', {}, 'Write amqp://user'],
  ['amqp://me:hunter2@host?heartbeat=1m', {}, 'whole number of seconds'],
  ['amqp://me:hun\nter2@host', {}, 'percent-encoded'],
  ['amqp://me:hunter2@host', { tls: { ca: 'pem' } }, 'not encrypted'],
])('the URL %j is refused, and its password is not shown', (url, options, message) => {
  expect(() => rabbitmq(url, options)).toThrow(message);
  expect(() => rabbitmq(url, options)).not.toThrow('ter2');
});

test('a URL with a password is not shown, whichever option it was given as', () => {
  const url = `amqp://me:hunter2${'x'.repeat(100)}@host`;
  expect(() => jobOn({ concurrency: url })).toThrow("but got 'amqp://***@host'");
});
