import dns from 'node:dns';
import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { afterEach, expect, test, vi } from 'vitest';
import { lookup } from '../../lib/aws/lookup.ts';
import { scratchFolder } from '../support/processes.ts';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const addressesOf = async (name) => (await promisify(lookup)(name, { all: true })).map(({ address }) => address);
const poolAnswers = (error, address) =>
  vi.spyOn(dns, 'lookup').mockImplementation((_name, _options, callback) => callback(error, [{ address, family: 4 }]));
const poolIsBusy = () => vi.spyOn(dns, 'lookup').mockImplementation(() => {});

/** Puts a script in the place of the system's `getent`. */
function getentRuns(script) {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'getent'), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  vi.stubEnv('PATH', folder + delimiter + process.env.PATH);
}

test('a name is looked up anew each time, and one that has gone gives the usual error', async () => {
  for (const address of ['127.0.0.2', '127.0.0.3']) {
    poolAnswers(null, address);
    expect(await promisify(lookup)('moving.test', {})).toBe(address);
  }
  poolAnswers(Object.assign(new Error('getaddrinfo ENOTFOUND'), { code: 'ENOTFOUND' }));
  await expect(addressesOf('moving.test')).rejects.toMatchObject({ code: 'ENOTFOUND' });
});

test('a changed address is followed while the pool is busy, and only one look-up waits for the pool', async () => {
  const pool = poolIsBusy();
  getentRuns('printf "127.0.0.2 STREAM $2\\n127.0.0.2 DGRAM\\n::1 STREAM\\n"');
  expect(await addressesOf('changing.test')).toEqual(['127.0.0.2', '::1']);
  getentRuns('echo "127.0.0.3 STREAM $2"');
  await expect.poll(() => addressesOf('changing.test')).toEqual(['127.0.0.3']);
  expect(pool).toHaveBeenCalledTimes(1);
});

test.each([
  ['is missing', () => vi.stubEnv('PATH', scratchFolder())],
  ['prints something else', () => getentRuns('echo "Unknown database"')],
  ['hangs', () => getentRuns('while [ -e "$0" ]; do sleep 1; done')],
])('the last known address is used if the pool is busy and getent %s', async (how, breakGetent) => {
  const name = `${how.replaceAll(' ', '-')}.test`;
  poolAnswers(null, '127.0.0.2');
  await addressesOf(name);
  poolIsBusy();
  breakGetent();
  expect(await addressesOf(name)).toEqual(['127.0.0.2']);
});
