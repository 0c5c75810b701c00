import { expect, test, vi } from 'vitest';
import { readProc } from '../../../lib/host/process/proc.ts';
import { handles, isLauncher } from '../../../lib/host/process/signal-handling.ts';

vi.mock('../../../lib/host/process/proc.ts', { spy: true });

function processWith(name, files) {
  readProc.mockImplementation((path) => files[path.split('/')[1]]);
  return { pid: 2 ** 22 + 1, name };
}

test.each([
  ['catches it', { status: 'SigCgt:\t4000' }, true],
  ['blocks it, for signalfd', { status: 'SigBlk:\t4000' }, true],
  ['is in sigwait, where no mask shows it', { wchan: 'do_sigtimedwait.isra.0' }, true],
  ['catches only another signal', { status: 'SigCgt:\t0002', wchan: 'do_wait' }, false],
])('a program that %s', (_, files, expected) => {
  expect(handles(processWith('python3', { cmdline: 'python3\0work.py', ...files }), 'SIGTERM')).toBe(expected);
});

test.each([
  ['runuser', 'runuser\0-u\0celery', true],
  ['npm run work', 'npm run work', true],
  ['MainThread', '/usr/bin/node\0/usr/lib/yarn/bin/yarn.js\0work', true],
  ['MainThread', '/usr/bin/node\0worker.js', false],
  ['supervisord', 'python3\0/usr/bin/supervisord', false],
])('%s as a launcher: %j', (name, cmdline, expected) => {
  expect(isLauncher(processWith(name, { cmdline }))).toBe(expected);
});
