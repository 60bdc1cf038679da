// Outcomes as Markdown, which reads well in a terminal too.
import type { Outcome, Spread } from './suite.js';

export function format(value: number): string {
  return value.toLocaleString('en', { maximumSignificantDigits: 3, notation: value >= 1e5 ? 'compact' : 'standard' });
}

function withSpread(spread: Spread | undefined): string {
  return spread ? `${format(spread.median)} (${format(spread.least)}–${format(spread.most)})` : '';
}

function table(headings: string[], rows: string[][]): string {
  const widths = headings.map((_, column) => Math.max(3, ...[headings, ...rows].map((row) => row[column].length)));
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |\n`;
  return [headings, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('');
}

export function casesTable({ columns, cases }: Outcome): string {
  const rows = Object.entries(cases).map(([name, figures]) => [
    name,
    ...Object.keys(columns).map((figure) => withSpread(figures[figure])),
  ]);
  return table(['', ...Object.values(columns)], rows);
}

export function targetsTable(targets: Outcome['targets']): string {
  const rows = targets.map((target) => [
    target.goal,
    target.atLeast === undefined ? `≤ ${target.atMost}` : `≥ ${target.atLeast}`,
    withSpread(target),
    target.met ? 'met' : '**missed**',
  ]);
  return table(['', 'Target', 'Measured', ''], rows);
}
