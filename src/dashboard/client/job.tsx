import type { ComponentChildren, JSX } from 'preact';
import type { JobView } from '../views.ts';
import { plural, When } from './format.tsx';

interface Props {
  job: JobView & { stack?: string | undefined };
  title: string;
  time: number;
  children?: ComponentChildren;
}

/** One row, which opens to show all that is known of a job. */
export function Job({ job, title, time, children }: Props): JSX.Element {
  const blocks = { Payload: job.payload, Stack: job.stack, Headers: job.headers === '{}' ? undefined : job.headers };
  return (
    <details class="job">
      <summary>
        <span class="title">{title}</span>
        <span class="meta">
          {job.name} · attempt {job.attempt} · <When time={time} />
        </span>
      </summary>
      <p class="meta">
        <code>{job.id}</code> · enqueued <When time={job.enqueuedAt} /> · {plural(job.deferrals, 'deferral')}
      </p>
      {Object.entries(blocks).map(
        ([heading, text]) =>
          text !== undefined && (
            <section key={heading}>
              <h4>{heading}</h4>
              <pre>{text}</pre>
            </section>
          ),
      )}
      {children}
    </details>
  );
}
