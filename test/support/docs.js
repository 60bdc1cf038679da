import { readdirSync, readFileSync } from 'node:fs';
import { ROOT } from './processes.js';

export const PAGES = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync(`${ROOT}docs`).flatMap((name) => (name.endsWith('.md') ? `docs/${name}` : [])),
];

export function readPage(page) {
  return readFileSync(ROOT + page, 'utf8');
}

export function samplesOf(page, language) {
  return Array.from(
    readPage(page).matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, 'gm')),
    (match) => match[1],
  );
}
