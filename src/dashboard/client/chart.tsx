import type { JSX } from 'preact';
import type { CountsView } from '../views.ts';
import { count } from './format.tsx';

export const STATES = ['ready', 'running', 'held', 'dead'] as const;

export interface Point extends CountsView {
  time: number;
}

/** How far back the chart goes. It starts narrower, so that there is something to see at once. */
export const SPAN = 300_000;
const NARROWEST = 15_000;

export function Chart({ points }: { points: readonly Point[] }): JSX.Element {
  const end = points.at(-1)?.time ?? 0;
  const span = Math.max(NARROWEST, end - (points[0]?.time ?? 0));
  const most = Math.max(4, ...points.flatMap((point) => STATES.map((state) => point[state] ?? 0)));
  const step = 10 ** Math.floor(Math.log10(most / 2));
  const top = Math.ceil(most / 2 / step) * step * 2;
  const line = (state: (typeof STATES)[number]): string =>
    points
      .flatMap(({ time, [state]: value }) =>
        value === null ? [] : `${100 - ((end - time) / span) * 100},${100 - (value / top) * 100}`,
      )
      .join(' ');
  return (
    <figure class="chart">
      <div class="scale" aria-hidden="true">
        {[top, top / 2, 0].map((value) => (
          <span key={value}>{count(value)}</span>
        ))}
      </div>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="The counts above, over time">
        <path class="grid" d="M0 0H100M0 50H100M0 100H100" />
        {STATES.map((state) => (
          <polyline key={state} class={state} points={line(state)} />
        ))}
      </svg>
      <figcaption>
        <span>{Math.round(span / 1000)} s ago</span>
        <span>now</span>
      </figcaption>
    </figure>
  );
}
