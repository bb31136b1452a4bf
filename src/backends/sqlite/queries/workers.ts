// The statements on workers.
import type { StoredWorker } from '../../features.ts';
import type { FoundRow, RowChange, WorkerDescription } from '../../store/job-store.ts';
import type { Connection } from '../connection.ts';
import { findLiveWorkers } from '../worker-lock.ts';
import { applyChanges } from './change.ts';
import { readRows } from './find.ts';
import { declare } from './queues.ts';

export function add(sql: Connection, id: number, description: WorkerDescription): void {
  for (const queue of description.queues) declare(sql, queue);
  sql.run('INSERT INTO holdfast_workers VALUES (?, ?, ?)', id, JSON.stringify(description), Date.now());
}

export function markSeen(sql: Connection, id: number): void {
  sql.run('UPDATE holdfast_workers SET last_seen = ? WHERE id = ?', Date.now(), id);
}

function claimedBy(sql: Connection, id: number): FoundRow[] {
  return readRows(
    sql,
    sql.rows<[number]>('SELECT seq FROM holdfast_claims WHERE worker = ? AND cancelled IS NULL', id).flat(),
    0,
  );
}

export function remove(sql: Connection, id: number, change: (row: FoundRow) => RowChange): void {
  applyChanges(sql, claimedBy(sql, id).map(change));
  sql.run('DELETE FROM holdfast_claims WHERE worker = ?', id);
  sql.run('UPDATE holdfast_queues SET owner = NULL WHERE owner = ?', id);
  sql.run('DELETE FROM holdfast_workers WHERE id = ?', id);
}

export function list(sql: Connection): StoredWorker[] {
  const { alive } = findLiveWorkers(sql);
  const rows = sql.rows<[number, string, number]>('SELECT id, description, last_seen FROM holdfast_workers');
  return rows
    .filter(([worker]) => alive.includes(worker))
    .map(([worker, description, lastSeen]): StoredWorker => {
      const running = claimedBy(sql, worker).map(({ id, name, queue, claim }) => ({
        id,
        name,
        queue,
        since: claim?.since ?? 0,
      }));
      return { ...JSON.parse(description), lastSeen, running };
    })
    .sort((a, b) => a.startedAt - b.startedAt);
}
