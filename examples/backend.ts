import type { Backend } from 'holdfast';

/** The one line of an application that knows where its jobs live. */
export async function backendFor(url: string): Promise<Backend> {
  if (/^amqps?:/.test(url)) return (await import('holdfast/rabbitmq')).rabbitmq(url);
  return (await import('holdfast/sqlite')).sqlite(url);
}
