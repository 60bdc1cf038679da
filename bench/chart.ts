// Horizontal bar charts, as SVG.
import { format } from './report.js';
import type { Outcome, Spread } from './suite.js';

export interface Bar extends Spread {
  readonly label: string;
  readonly ours: boolean;
}

const [WIDTH, LEFT, RIGHT, TOP, ROW] = [800, 380, 70, 40, 24];
/** Where the scale starts if a bar is 0. */
const FOR_ZERO = 0.02;

/** The scale is logarithmic, and a line across each bar's end shows the spread of the rounds. Ratios start at 1. */
export function barChart(title: string, bars: readonly Bar[], unit: string = ''): string {
  const lowest = Math.min(unit === '×' ? 1 : Infinity, ...bars.map(({ least }) => least || FOR_ZERO));
  const low = Math.floor(Math.log10(lowest * 0.99));
  const high = Math.log10(Math.max(lowest, ...bars.map(({ most }) => most)));
  const x = (value: number): number =>
    Math.round(LEFT + (Math.max(0, Math.log10(value) - low) / (high - low)) * (WIDTH - LEFT - RIGHT));
  const bottom = TOP + ROW * bars.length;
  const grid = Array.from({ length: Math.floor(high) - low + 1 }, (_, index) => 10 ** (low + index)).map(
    (value) =>
      `<path d="M${x(value)} ${TOP - 4}V${bottom}" stroke="#ddd"/>` +
      `<text x="${x(value)}" y="${bottom + 16}" text-anchor="middle" fill="#666">${format(value)}${unit}</text>`,
  );
  const rows = bars.map(({ label, median, least, most, ours }, index) => {
    const y = TOP + ROW * index;
    const [from, to] = [unit === '×' ? x(1) : LEFT, x(median)].sort((a, b) => a - b);
    return (
      `<text x="${LEFT - 8}" y="${y + 13}" text-anchor="end">${label}</text>` +
      `<rect x="${from}" y="${y}" width="${to - from}" height="17" fill="${ours ? '#2b7bba' : '#b5b5b5'}"/>` +
      `<path d="M${x(least)} ${y + 8.5}H${x(most)}" stroke="#222"/>` +
      `<text x="${Math.max(x(most), to) + 6}" y="${y + 13}">${format(median)}${unit}</text>`
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${bottom + 28}" font-family="sans-serif" font-size="12">`,
    `<title>${title}</title><rect width="100%" height="100%" fill="#fff"/>`,
    `<text x="12" y="22" font-size="14" font-weight="bold">${title}</text>`,
    ...grid,
    ...rows,
    '</svg>\n',
  ].join('\n');
}

export function chartOf({ title, columns, cases }: Outcome): string {
  const [[figure, heading]] = Object.entries(columns);
  const compared = Object.keys(cases).some((name) => name.startsWith('ringlane'));
  const bars = Object.entries(cases).map(([label, figures]) => ({
    label,
    ...figures[figure],
    ours: !compared || label.startsWith('ringlane'),
  }));
  return barChart(`${title}: ${heading}`, bars);
}

/** How many times better than its nearest rival ringlane is on each measure. Grey bars are those that it loses. */
export function headlineChart(outcomes: readonly Outcome[]): string | undefined {
  const bars = outcomes
    .flatMap(({ contests }) => contests)
    .map((contest) => ({ ...contest, label: `${contest.measure} (${contest.rival})`, ours: contest.median >= 1 }));
  return bars.length > 0 ? barChart('ringlane beside its nearest rival: above 1, it wins', bars, '×') : undefined;
}
