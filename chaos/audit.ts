// Judges a campaign from the processes' ledgers and the dead set alone.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { behaviourOf, HOLD_MS, LATE_AFTER_MS, MAX_ATTEMPTS } from './plan.ts';

export interface Fault {
  name: string;
  from: number;
  to: number;
}

export interface Report {
  accepted: number;
  /** Accepted jobs, or on ZeroMQ those with a stored copy. */
  mustDeliver: number;
  dead: number;
  duplicates: number;
  lost: number;
  early: number;
  /** Holds that ended after the faults were over, and how many of those ended late. */
  timed: number;
  late: number;
  /** Attempts beyond the cap, and reruns with no fault at the time. */
  unexplained: number;
}

interface JobHistory {
  sentAt?: number;
  stored?: boolean;
  done?: boolean;
  /** The times of its starts, for each round: attempts and deferrals together. */
  rounds: number[][];
}

/** A fault's effects outlast it, until connections time out and dead workers are noticed. */
const RECOVERY_MS = 3000;

function readHistories(dir: string): { histories: Map<number, JobHistory>; overCap: number } {
  const histories = new Map<number, JobHistory>();
  let overCap = 0;
  for (const file of readdirSync(dir)) {
    for (const line of readFileSync(join(dir, file), 'utf8').split('\n').filter(Boolean)) {
      const [kind, ...fields] = line.split(' ');
      const [n = 0, time = 0, attempt = 0, deferrals = 0] = fields.map(Number);
      const history = histories.get(n) ?? { rounds: [] };
      histories.set(n, history);
      if (kind === 'accepted') history.sentAt = time;
      else if (kind === 'stored' || kind === 'done') history[kind] = true;
      else history.rounds[attempt - 1 + deferrals] = [...(history.rounds[attempt - 1 + deferrals] ?? []), time].sort();
      if (attempt > MAX_ATTEMPTS) overCap++;
    }
  }
  return { histories, overCap };
}

export interface Evidence {
  ledger: string;
  dead: ReadonlySet<number>;
  faults: readonly Fault[];
  /** From this time on there were no faults and no backlog. */
  calmFrom: number;
  /** Whether a job must be delivered only once a copy of it has been stored. */
  onlyCopies: boolean;
}

export function audit({ ledger, dead, faults, calmFrom, onlyCopies }: Evidence): Report {
  const { histories, overCap } = readHistories(ledger);
  const report: Report = {
    accepted: 0,
    mustDeliver: 0,
    dead: dead.size,
    duplicates: 0,
    lost: 0,
    early: 0,
    timed: 0,
    late: 0,
    unexplained: overCap,
  };
  for (const [n, { sentAt, stored, done, rounds }] of histories) {
    if (sentAt !== undefined) report.accepted++;
    if (onlyCopies ? stored : sentAt !== undefined) {
      report.mustDeliver++;
      if (!done && !dead.has(n)) report.lost++;
    }
    let before = sentAt ?? 0;
    let rerun = false;
    for (const [round, [first, second, ...more] = []] of rounds.entries()) {
      if (first === undefined) continue;
      if ((round > 0 || behaviourOf(n) === 'delayed') && first < before + HOLD_MS) report.early++;
      if (round > 0 && (sentAt ?? 0) >= calmFrom) {
        report.timed++;
        if (first > before + HOLD_MS + LATE_AFTER_MS) report.late++;
      }
      if (second !== undefined) {
        report.duplicates += 1 + more.length;
        // Once a job has forked, its later rounds are doubled by the same fault.
        if (!rerun && !faults.some(({ from, to }) => from <= second && to + RECOVERY_MS >= before))
          report.unexplained++;
        rerun = true;
      }
      before = first;
    }
  }
  return report;
}
