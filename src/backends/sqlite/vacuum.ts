import type { Connection } from './connection.ts';

/** Free pages up to this many are kept for the next jobs. */
const SPARE_PAGES = 256;
const PAGES_AT_ONCE = 8192;
const INCREMENTAL_VACUUM = 2;

/** A file that an application shares is left as it is, unless it was set up for this. */
export function canVacuum(sql: Connection): boolean {
  const pragma = (name: string): number => sql.row<[number]>(`PRAGMA ${name}`)?.[0] ?? 0;
  return pragma('auto_vacuum') === INCREMENTAL_VACUUM && pragma('freelist_count') > SPARE_PAGES;
}

/** Returns the space of finished jobs to the system, a few megabytes at a time. */
export function vacuum(sql: Connection): void {
  if (canVacuum(sql)) sql.db.exec(`PRAGMA incremental_vacuum(${PAGES_AT_ONCE})`);
}
