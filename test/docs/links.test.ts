// Checks that a reader who follows a link or a path, in the docs or in the code, finds what it names.
import { existsSync, globSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/processes.ts';

const FOLDERS = ['bench', 'docs', 'examples', 'infra', 'lambda', 'lib', 'scripts', 'test'];
const filesEndingIn = (ending) => globSync(`{${FOLDERS}}/**/*.${ending}`, { cwd: ROOT });
const PAGES = ['README.md', 'CHANGELOG.md', ...filesEndingIn('md')];
const SOURCES = filesEndingIn('{ts,mjs,sh,py,tf}');

const read = (path) => readFileSync(join(ROOT, path), 'utf8');
const exists = (path) => existsSync(join(ROOT, path));
const readProse = (page) => read(page).replace(/^ *```[\s\S]*?^ *```/gm, '');

/** The anchors that GitHub gives a page's headings. */
function anchorsIn(page) {
  return [...readProse(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

function linksIn(page) {
  return [...readProse(page).matchAll(/]\((?!\w+:)([^)#]*)#?([^)]*)\)/g)].map(([, target, anchor]) => ({
    from: page,
    to: target ? join(dirname(page), target) : page,
    anchor,
  }));
}

/** The paths from the repository's root that a file names. Relative imports and patterns are not among them. */
function pathsIn(file) {
  const path = new RegExp(`(?<![\\w./@-])(?:${FOLDERS.join('|')})/[\\w./-]*[\\w/](?![\\w./-]*[*{$])`, 'g');
  return [...read(file).matchAll(path)].map(([to]) => ({ from: file, to }));
}

test('every relative link leads to a file, and to a heading if it has an anchor', () => {
  const links = PAGES.flatMap(linksIn);
  expect(links.filter(({ anchor }) => anchor).length).toBeGreaterThan(50);
  expect(links.filter(({ to, anchor }) => !exists(to) || (anchor && !anchorsIn(to).includes(anchor)))).toEqual([]);
});

test('every path that the docs, a comment or a message names exists', () => {
  // In code, text with neither an extension nor a final slash is a test filter or part of a regular expression.
  const inCode = SOURCES.flatMap(pathsIn).filter(({ to }) => /\.\w+$|\/$/.test(to));
  const paths = [...PAGES.flatMap(pathsIn), ...inCode];
  expect(paths.length).toBeGreaterThan(50);
  expect(paths.filter(({ to }) => !exists(to))).toEqual([]);
});

test("the README's table lists every page of the manual", () => {
  const listed = linksIn('README.md').map(({ to }) => to);
  expect(PAGES.filter((page) => page.startsWith('docs/') && !listed.includes(page))).toEqual([]);
});
