import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from '@jest/globals';
import { PAGES, readProse, projectRoot } from './pages.ts';

function listLinks(page: string) {
  return [...readProse(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
    path: path ? join(dirname(page), path) : page,
    anchor,
  }));
}

/** Derives the anchors from the headings as GitHub does. */
function listAnchors(page: string): string[] {
  const headings = [...readProse(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => heading!.toLowerCase());
  return headings.map((heading) => heading.replaceAll(/[^\w -]/g, '').replaceAll(' ', '-'));
}

it.each(PAGES)('%s has no broken link', (page) => {
  const broken = listLinks(page).filter(
    ({ path, anchor }) => !existsSync(join(projectRoot, path)) || (anchor && !listAnchors(path).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

it('the README links to every page', () => {
  const linked = ['README.md', ...listLinks('README.md').map(({ path }) => path)];
  expect(PAGES.filter((page) => !linked.includes(page))).toEqual([]);
});
