import { hostname } from 'node:os';

export const HOST: string = hostname();

/** How a worker is named in the records of the jobs that it ran. */
export function processName(host: string, pid: number): string {
  return `${host}:${pid}`;
}

export const PROCESS_NAME: string = processName(HOST, process.pid);
