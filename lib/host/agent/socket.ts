import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, lstatSync, mkdirSync, realpathSync, statSync, unlinkSync } from 'node:fs';
import { createServer, type RequestListener, type Server } from 'node:http';
import { connect } from 'node:net';
import { dirname } from 'node:path';
import { messageOf, SettingError } from '../../core/errors.ts';
import type { Log } from '../../core/ports.ts';
import { describeSetting } from '../../core/settings.ts';

const GROUP_MAY_ENTER = 0o010;
const OTHERS_MAY_ENTER = 0o001;

/** Runs `create` under this umask, so that what it makes has the right mode from the first moment. */
function withUmask(umask: number, create: () => void): void {
  const before = process.umask(umask);
  try {
    create();
  } finally {
    process.umask(before);
  }
}

/** Removes the socket that a crashed agent has left behind. Anything else at the path belongs to someone, and stays. */
async function removeIfStale(path: string): Promise<void> {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (!stats) return;
  if (!stats.isSocket()) throw new Error('a file is there');
  const probe = connect(path);
  const error = await once(probe, 'connect').then(
    () => undefined,
    (cause: NodeJS.ErrnoException) => cause,
  );
  probe.destroy();
  if (!error) throw new Error('another agent is listening there');
  if (error.code === 'ECONNREFUSED') return unlinkSync(path);
  // An agent that was stopping has just removed it.
  if (error.code === 'ENOENT') return;
  const problem = error.code === 'EACCES' ? 'that this user may not connect to' : 'that could not be tried';
  throw new Error(`a socket is there ${problem} (${error.code}), so it is left alone`, { cause: error });
}

/** The folders from this one up to the root whose mode keeps the members of the group out. */
function foldersClosedTo(groupId: number, folder: string): string[] {
  const { gid, mode } = statSync(folder);
  const closed = mode & (gid === groupId ? GROUP_MAY_ENTER : OTHERS_MAY_ENTER) ? [] : [folder];
  return dirname(folder) === folder ? closed : [...closed, ...foldersClosedTo(groupId, dirname(folder))];
}

/** This only warns, since clients may have another way in: an access control list, or a mount into their container. */
function warnIfOutOfReach(path: string, group: string, log: Log): void {
  const folders = foldersClosedTo(statSync(path).gid, realpathSync(dirname(path)));
  if (folders.length === 0) return;
  const message =
    `The group ${group} may not enter ${folders.join(' or ')}, so its members cannot reach ${path}. ` +
    `Let the group in with chgrp and chmod, or change ${describeSetting('socket')}.`;
  log({ level: 'warn', event: 'socket-out-of-reach', message });
}

/** Only the agent's user and root can connect, and the members of `group` if one is given. */
export async function listenPrivately(
  path: string,
  group: string | undefined,
  listener: RequestListener,
  log: Log,
): Promise<Server> {
  const server = createServer(listener);
  try {
    withUmask(0o022, () => mkdirSync(dirname(path), { recursive: true }));
    await removeIfStale(path);
    // The socket is made at once, and must not be open to others even for a moment.
    withUmask(0o177, () => server.listen(path));
    await once(server, 'listening');
  } catch (cause) {
    const message = `The agent cannot listen at ${path}: ${messageOf(cause)}. Check ${describeSetting('socket')}.`;
    throw new SettingError(message, { cause });
  }
  if (group === undefined) return server;
  const { status, stderr, error } = spawnSync('chgrp', ['--', group, path], { encoding: 'utf8' });
  if (status === 0) {
    chmodSync(path, 0o660);
    warnIfOutOfReach(path, group, log);
    return server;
  }
  server.close();
  throw new SettingError(
    `The setting ${describeSetting('socketGroup')} was refused: ${error?.message ?? stderr.trim()}`,
  );
}
