// What the dashboard's server sends to its page. Times are in milliseconds since the epoch.

export interface CountsView {
  ready: number;
  running: number | null;
  held: number | null;
  dead: number;
}

export interface QueueView {
  /** Tells apart two queues of the same name on different backends. */
  key: string;
  name: string;
  backend: string;
  paused: boolean;
  /** Absent if the backend did not answer. `error` then says why. */
  counts?: CountsView;
  error?: string;
}

export interface Overview {
  readOnly: boolean;
  queues: QueueView[];
}

export interface GroupView {
  name: string;
  cause: string;
  reason: string;
  example: string;
  count: number;
  lastDiedAt: number;
}

export interface JobView {
  id: string;
  name: string;
  attempt: number;
  deferrals: number;
  enqueuedAt: number;
  payload: string;
  headers: string;
}

interface DeadView extends JobView {
  cause: string;
  reason: string;
  stack: string | undefined;
  diedAt: number;
}

interface HeldView extends JobView {
  dueAt: number;
}

export interface ScheduleView {
  job: string;
  cron: string;
  timezone: string;
  nextAt: number;
}

/** `null` where the backend cannot list them. */
interface Upcoming {
  held: HeldView[] | null;
  schedules: ScheduleView[] | null;
}

export interface Reads {
  overview: Overview;
  /** `total` and `lastDiedAt` cover all the groups, of which only the largest are sent. */
  groups: { largest: GroupView[]; total: number; lastDiedAt: number };
  dead: DeadView[];
  upcoming: Upcoming;
}

export type Write = 'redrive' | 'purge' | 'pause' | 'resume';

export const PAGE_SIZE = 25;
