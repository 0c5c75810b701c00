import { systemRuntime } from '../../aws/runtime.ts';
import { readSetting } from '../../core/settings.ts';
import { DEFAULT_SOCKET } from '../../core/settings-table.ts';
import { printable } from '../../core/text.ts';
import { HeldCommand } from '../../host/agent/hold-command.ts';
import { standardStreams } from '../../host/output/standard-streams.ts';
import { checkCommand } from '../on-instance.ts';

export interface HoldFlags {
  readonly socket?: string;
  readonly name?: string;
  readonly service?: boolean;
  readonly runner?: boolean;
  readonly drainSignal?: string;
  readonly despiteCordon?: boolean;
  readonly json?: boolean;
}

export async function hold(words: string[], options: HoldFlags): Promise<void> {
  await checkCommand(words[0]);
  // Node makes a pipe non-blocking when it first uses it. That must happen before the command shares it.
  const streams = standardStreams(systemRuntime.clock);
  const isService = options.service || options.runner;
  const held = new HeldCommand(words, {
    ...systemRuntime,
    socket: readSetting('socket', options.socket, process.env) ?? DEFAULT_SOCKET,
    name: options.name,
    runner: options.runner,
    service: options.service && !options.runner,
    // A service that started under a cordon would be stopped at once.
    despiteCordon: Boolean(options.despiteCordon && !isService),
    stopSignal: readSetting('drainSignal', options.drainSignal, process.env) ?? 'SIGTERM',
    log: options.json ? streams.jsonLog : ({ message }) => streams.stderr.writeLine(printable(`idlefence: ${message}`)),
  });
  process.exitCode = await (isService ? held.serve() : held.once()).finally(() => streams.flush());
}
