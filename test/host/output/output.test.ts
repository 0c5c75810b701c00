import { expect, test, vi } from 'vitest';
import { Output, STALL_MS } from '../../../lib/host/output/output.ts';
import { world } from '../../support/world.ts';

const reader = vi.hoisted(() => ({}));
vi.mock('node:fs', () => ({
  fstatSync: () => ({ isFile: () => true }),
  write(_, bytes, done) {
    if (reader.error) return done(Object.assign(new Error(reader.error), { code: reader.error }));
    reader.text += bytes;
    done(null, bytes.length);
  },
}));

function start(error) {
  const w = world();
  Object.assign(reader, { error, text: '' });
  return { w, output: new Output(2, w.clock) };
}

const LINE = 'x'.repeat(1023);

test('a stalled reader costs a bounded buffer, and every line is either written or counted', async () => {
  const { w, output } = start('EAGAIN');
  await w.advance(0);
  output.writeLine(LINE);
  await w.advance(STALL_MS);
  for (let index = 0; index < 5000; index++) {
    output.writeLine(LINE);
    output.relay(Buffer.from(`${LINE}\n`), STALL_MS);
  }
  reader.error = undefined;
  await w.advance(1000);
  const written = reader.text.length / 1024;
  expect([written, written + output.dropped.lines]).toEqual([2 * 1024 + 1, 10_001]);
});

test('a job waits for a full log only until the reader counts as stalled', async () => {
  const { w, output } = start('EAGAIN');
  for (let index = 0; index < 2; index++) output.relay(Buffer.alloc(2 ** 20), STALL_MS);
  const hasRoom = vi.fn();
  void output.room(STALL_MS).then(hasRoom);
  await w.advance(STALL_MS - 1);
  expect([hasRoom.mock.calls.length, output.dropped.lines]).toEqual([0, 0]);
  await w.advance(1);
  expect(hasRoom).toHaveBeenCalled();
});

test('writing goes on once a full disk has room again', async () => {
  const { w, output } = start('ENOSPC');
  output.writeLine('lost');
  await w.advance(0);
  reader.error = undefined;
  output.writeLine('kept');
  await w.advance(0);
  expect([reader.text, output.dropped]).toEqual(['kept\n', { lines: 1, why: 'ENOSPC' }]);
});

test("a log line does not start in the middle of a job's line", async () => {
  const { w, output } = start();
  output.relay(Buffer.from('42%'), STALL_MS);
  output.writeLine('{}');
  await w.advance(0);
  expect(reader.text).toBe('42%\n{}\n');
});
