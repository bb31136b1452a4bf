import type { JSX } from 'preact';

export const count = (value: number | null | undefined): string => value?.toLocaleString('en') ?? '–';

export const plural = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
] as const;
const relative = new Intl.RelativeTimeFormat('en', { style: 'short' });

export function When({ time }: { time: number }): JSX.Element {
  const away = time - Date.now();
  const [unit, size] = UNITS.find(([, millis]) => Math.abs(away) >= millis) ?? (['second', 1000] as const);
  return (
    <time title={new Date(time).toLocaleString()}>
      {Number.isFinite(away) ? relative.format(Math.round(away / size), unit) : '–'}
    </time>
  );
}
