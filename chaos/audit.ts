// Judges a campaign from the processes' ledgers and the dead set alone.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fateOf, HOLD, LATE_AFTER, MAX_ATTEMPTS } from './plan.ts';

export interface Fault {
  name: string;
  from: number;
  to: number;
}

export interface Verdict {
  accepted: number;
  /** Accepted jobs, or on ZeroMQ those with a stored copy. */
  owed: number;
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

interface Story {
  sentAt?: number;
  stored?: boolean;
  done?: boolean;
  /** The times of its starts, for each round: attempts and deferrals together. */
  rounds: number[][];
}

/** A fault's effects outlast it, until connections time out and dead workers are noticed. */
const AFTERMATH = 3000;

function readStories(dir: string): { stories: Map<number, Story>; overCap: number } {
  const stories = new Map<number, Story>();
  let overCap = 0;
  for (const file of readdirSync(dir)) {
    for (const line of readFileSync(join(dir, file), 'utf8').split('\n').filter(Boolean)) {
      const [kind, ...fields] = line.split(' ');
      const [n = 0, time = 0, attempt = 0, deferrals = 0] = fields.map(Number);
      const story = stories.get(n) ?? { rounds: [] };
      stories.set(n, story);
      if (kind === 'accepted') story.sentAt = time;
      else if (kind === 'stored' || kind === 'done') story[kind] = true;
      else story.rounds[attempt - 1 + deferrals] = [...(story.rounds[attempt - 1 + deferrals] ?? []), time].sort();
      if (attempt > MAX_ATTEMPTS) overCap++;
    }
  }
  return { stories, overCap };
}

export interface Evidence {
  ledger: string;
  dead: ReadonlySet<number>;
  faults: readonly Fault[];
  /** From this time on there were no faults and no backlog. */
  calmFrom: number;
  /** Whether a job is owed only once a copy of it was stored. */
  onlyCopies: boolean;
}

export function audit({ ledger, dead, faults, calmFrom, onlyCopies }: Evidence): Verdict {
  const { stories, overCap } = readStories(ledger);
  const verdict: Verdict = {
    accepted: 0,
    owed: 0,
    dead: dead.size,
    duplicates: 0,
    lost: 0,
    early: 0,
    timed: 0,
    late: 0,
    unexplained: overCap,
  };
  for (const [n, { sentAt, stored, done, rounds }] of stories) {
    if (sentAt !== undefined) verdict.accepted++;
    if (onlyCopies ? stored : sentAt !== undefined) {
      verdict.owed++;
      if (!done && !dead.has(n)) verdict.lost++;
    }
    let before = sentAt ?? 0;
    let rerun = false;
    for (const [round, [first, second, ...more] = []] of rounds.entries()) {
      if (first === undefined) continue;
      if ((round > 0 || fateOf(n) === 'delayed') && first < before + HOLD) verdict.early++;
      if (round > 0 && (sentAt ?? 0) >= calmFrom) {
        verdict.timed++;
        if (first > before + HOLD + LATE_AFTER) verdict.late++;
      }
      if (second !== undefined) {
        verdict.duplicates += 1 + more.length;
        // Once a job has forked, its later rounds are doubled by the same fault.
        if (!rerun && !faults.some(({ from, to }) => from <= second && to + AFTERMATH >= before)) verdict.unexplained++;
        rerun = true;
      }
      before = first;
    }
  }
  return verdict;
}
