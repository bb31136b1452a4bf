import type { JSX } from 'preact';
import type { PanelProps } from './api.ts';
import { useRead } from './api.ts';
import { When } from './format.tsx';
import { Job } from './job.tsx';

function Nothing({
  list,
  none,
  backend,
}: {
  list: unknown[] | null | undefined;
  none: string;
  backend: string;
}): JSX.Element | null {
  if (list === undefined || list?.length) return null;
  return <p class="empty">{list === null ? `The ${backend} backend cannot list them.` : none}</p>;
}

export function Upcoming({ queue, version }: PanelProps): JSX.Element {
  const { data, error } = useRead('upcoming', [['queue', queue.key]], version, 3000);
  return (
    <>
      <section class="card" aria-labelledby="schedules">
        <header>
          <h3 id="schedules">Schedules</h3>
        </header>
        <Nothing list={data?.schedules} none="None." backend={queue.backend} />
        <ul class="jobs">
          {data?.schedules?.map(({ job, cron, timezone, nextAt }, index) => (
            <li key={index} class="schedule">
              <span class="title">{job}</span>
              <span class="meta">
                <code>{cron}</code> {timezone} · next <When time={nextAt} />
              </span>
            </li>
          ))}
        </ul>
      </section>
      <section class="card" aria-labelledby="held">
        <header>
          <h3 id="held">Held jobs, soonest first</h3>
        </header>
        {error && <p class="error">{error}</p>}
        <Nothing list={data?.held} none="None. Delayed, deferred and retried jobs wait here." backend={queue.backend} />
        <ul class="jobs">
          {data?.held?.map((job) => (
            <li key={job.id}>
              <Job job={job} title={job.payload.slice(0, 300)} time={job.dueAt} />
            </li>
          ))}
        </ul>
      </section>
    </>
  );
}
