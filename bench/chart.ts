import { isTime, type Result } from './report.ts';

const LEFT = 190;
const WIDTH = 420;
const BAR = 18;

/** An SVG of the SQLite group's rates, with each case scaled to its fastest system. */
export function chart(results: Result[]): string {
  const shapes: string[] = [];
  let y = 14;
  for (const result of results.filter((one) => one.group === 'sqlite' && one.systems.length > 1 && !isTime(one))) {
    const fastest = Math.max(...Object.values(result.samples).map(({ value }) => value));
    shapes.push(`<text x="12" y="${y + 12}" font-weight="600">${result.name}</text>`);
    for (const [system, { value }] of Object.entries(result.samples)) {
      const width = Math.round((value / fastest) * WIDTH);
      shapes.push(
        `<rect x="${LEFT}" y="${y}" width="${width}" height="${BAR - 3}" rx="2" fill="${system === 'holdfast' ? '#1f5fd6' : '#b9c1cd'}"/>`,
        `<text x="${LEFT + width + 6}" y="${y + 12}">${system} ${Number(value.toPrecision(3)).toLocaleString('en')}</text>`,
      );
      y += BAR;
    }
    y += 14;
  }
  const frame = `width="780" height="${y}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${frame} font-family="sans-serif" font-size="12" fill="#171c26">
<title>Jobs a second</title>
<rect ${frame} fill="#fff"/>
${shapes.join('\n')}
</svg>
`;
}
