// The commands and their flags. Each command's code is loaded only when it runs, which keeps the start quick.
import { createRequire } from 'node:module';
import { Command, InvalidArgumentError, Option } from 'commander';
import type { DeathCause } from '../index.ts';
import { withoutCredentials } from '../util/text.ts';
import { writeOutput } from './output.ts';

function wholeNumber(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(
      `It must be a whole number from ${min}${max < Number.MAX_SAFE_INTEGER ? ` to ${max}` : ''}.`,
    );
  };
}

/** An empty value is usually a shell variable that was not set, and must not pass for a flag that was left out. */
function notEmpty(text: string): string {
  if (text === '') throw new InvalidArgumentError('It is empty.');
  return text;
}

const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];
const port = wholeNumber(0, 65_535);

function withApp(command: Command): Command {
  return command.option(
    '-a, --app <file>',
    'a module whose default export is a worker, or several (env: HOLDFAST_APP)',
    notEmpty,
  );
}

function withTarget(command: Command): Command {
  return withApp(command).option('-u, --url <url>', 'a SQLite path or an AMQP URL (env: HOLDFAST_URL)', notEmpty);
}

function withJson(command: Command): Command {
  return command.option('--json', 'print JSON, for scripts');
}

function withQueues(command: Command): Command {
  return withJson(withTarget(command)).option('-q, --queue <name>', 'only this queue; can be repeated', repeated);
}

function withFilters(command: Command): Command {
  const causes = ['fatal', 'exhausted', 'no-handler', 'decode', 'crashed', 'unknown'] satisfies DeathCause[];
  return withQueues(command)
    .option('--job <name>', 'only this job or message')
    .addOption(new Option('--cause <cause>', 'only this cause').choices(causes))
    .option('--reason <text>', 'only this reason, whole or as dead list --group shows it')
    .option('--older-than <duration>', 'only those that died longer ago, like 7d')
    .option('--newer-than <duration>', 'only those that died since, like 30m');
}

export function createProgram(): Command {
  const program = new Command('holdfast')
    .description('Runs, inspects and repairs holdfast queues.')
    .version(createRequire(import.meta.url)('holdfast/package.json').version)
    .addHelpText('after', '\nExit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted.')
    .configureOutput({ writeOut: writeOutput, outputError: (text, write) => write(withoutCredentials(text)) })
    .exitOverride();

  withApp(program.command('run').description('run the app until a signal stops it'))
    .option('--until-empty', 'stop when no job is ready, running or held')
    .option('--port <port>', 'serve /health and /metrics here', port)
    .option('--host <host>', 'the address for that port', notEmpty, '127.0.0.1')
    .action(async (flags) => (await import('./run.ts')).run(flags));

  withJson(
    withTarget(
      program.command('enqueue').description('enqueue one JSON payload, or JSON Lines from a file or standard input'),
    ),
  )
    .option('-q, --queue <name>', "the job's queue; needed with --url", repeated)
    .argument('<job>', "the job's or message's name")
    .argument('[payload]', 'one JSON value')
    .option('-f, --file <file>', 'JSON Lines: one payload on each line', notEmpty)
    .option('--from-line <number>', 'skip the lines before this one', wholeNumber(1), 1)
    .option('--check', 'check every payload, and enqueue nothing')
    .option('--delay <duration>', 'hold the jobs for this long, like 5m')
    .option('--priority <number>', 'higher goes first', wholeNumber(0, 255))
    .action(async (job, payload, flags) => (await import('./enqueue.ts')).enqueue(job, payload, flags));

  withQueues(program.command('stats').description('count the ready, running, held and dead jobs'))
    .option('-w, --watch', 'keep counting')
    .action(async (flags) => (await import('./stats.ts')).stats(flags));

  const dead = program.command('dead').description('list, show, redrive or purge dead letters');
  withFilters(dead.command('list').description('list dead letters, oldest first'))
    .option('--limit <number>', 'how many', wholeNumber(1), 50)
    .option('--group', 'count them by error instead')
    .action(async (flags) => (await import('./dead.ts')).list(flags));
  withQueues(dead.command('show').description('show one with its payload and stack'))
    .argument('<id>')
    .action(async (id, flags) => (await import('./dead.ts')).show(id, flags));
  withFilters(dead.command('redrive').description('send them again, with their attempts started anew'))
    .argument('[ids...]', 'default: all that match')
    .action(async (ids, flags) => (await import('./dead.ts')).redrive(ids, flags));
  withFilters(dead.command('purge').description('delete them for good'))
    .argument('[ids...]', 'default: all that match')
    .option('-y, --yes', 'do not ask')
    .action(async (ids, flags) => (await import('./dead.ts')).purge(ids, flags));

  for (const [name, description] of [
    ['pause', 'stop all workers from taking jobs of these queues'],
    ['resume', 'undo a pause'],
  ] as const) {
    withJson(withTarget(program.command(name).description(description)))
      .argument('<queues...>')
      .action(async (queues, flags) => (await import('./stats.ts')).setPaused(queues, flags, name === 'pause'));
  }

  withTarget(program.command('dashboard').description('serve the dashboard on loopback, behind a token'))
    .option('-q, --queue <name>', 'a queue to show, for an AMQP URL; can be repeated', repeated)
    .option('--port <port>', 'default: any free one', port, 0)
    .option('--read-only', 'allow no changes')
    .option('--hide <field>', 'never show this payload field or header; can be repeated', repeated)
    .action(async (flags) => (await import('./dashboard.ts')).dashboard(flags));

  withJson(
    withApp(
      program.command('migrate').description('bring old RabbitMQ queues in line with the app, keeping their jobs'),
    ),
  )
    .option('--plan', 'only show the steps')
    .option('-y, --yes', 'do not ask')
    .action(async (flags) => (await import('./migrate.ts')).migrate(flags));

  withApp(program.command('asyncapi').description("print an AsyncAPI 3 document of the app's queues and payloads"))
    .option('--title <title>', "the document's title", 'Jobs')
    .option('--api-version <version>', "the document's version", '1.0.0')
    .action(async (flags) => (await import('./asyncapi.ts')).asyncapi(flags));

  return program;
}
