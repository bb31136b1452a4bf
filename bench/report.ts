import { type Case, isHuge } from './cases.ts';
import type { Sample } from './measures.ts';

export interface Result extends Case {
  samples: Record<string, Sample>;
}

export const isTime = ({ workload }: Case): boolean => ['latency', 'web', 'start-up'].includes(workload.measure);

function figure(one: Case, { value, p99 }: Sample): string {
  if (!isTime(one)) return Number(value.toPrecision(3)).toLocaleString('en');
  return `${value.toPrecision(3)} ms${p99 === undefined ? '' : ` (p99 ${p99.toPrecision(3)})`}`;
}

/** One line of a Markdown table. A ratio above 1 always means that holdfast is better. */
export function row(result: Result, earlier: Result[]): string {
  const [[, own], ...peers] = Object.entries(result.samples) as [[string, Sample], ...[string, Sample][]];
  const ratioTo = ({ value }: Sample): number => (isTime(result) ? value / own.value : own.value / value);
  const ratios = Object.entries(result.targets).flatMap(([against, target]) => {
    const itself = earlier.find(({ group, name }) => group === result.group && name === against)?.samples.holdfast;
    const others = itself
      ? [itself]
      : peers.filter(([name]) => against === 'best' || name === against).map(([, sample]) => sample);
    if (others.length === 0) return [];
    const ratio = Math.min(...others.map(ratioTo));
    return `${ratio.toFixed(2)}× ${itself ? `"${against}"` : against} (${target}${ratio < target ? ', **missed**' : ''})`;
  });
  const memory = isHuge(result) ? ` (memory +${own.grownMB?.toFixed(0)} MB)` : '';
  const theirs = peers.map(([name, sample]) => `${name} ${figure(result, sample)}`);
  const pace = result.workload.halfLoad ? ` (${result.workload.rate?.toLocaleString('en')} a second)` : '';
  return `| ${result.name}${pace} | ${figure(result, own)}${memory} | ${theirs.join('; ')} | ${ratios.join('; ')} |`;
}
