/** This script runs its arguments with its own stdin, passes signals on, and exits with their status. */
const INIT = `
exec 3<&0
"$@" <&3 3<&- &
child=$!
for name in HUP INT QUIT TERM USR1 USR2; do trap "kill -s $name $child 2>/dev/null && again=1" "$name"; done
while again=; wait "$child"; status=$?; [ -n "$again" ]; do :; done
exit "$status"`;

/**
 * Process 1 of a container inherits every orphan, and Node cannot collect them, so they would pile up as zombies. A shell
 * can. It takes this process's place, and starts the same command again as its child.
 */
export function leaveProcessOneToShell(): void {
  if (process.pid !== 1) return;
  // Some shells drop the variables that they have no syntax for, such as `spring.profile`.
  const unusual = Object.entries(process.env).filter(([name]) => !/^[a-z_]\w*$/i.test(name));
  const restore = unusual.length > 0 ? ['env', '--', ...unusual.map((pair) => pair.join('='))] : [];
  const command = [...restore, process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  // Node would print that execve is experimental.
  process.removeAllListeners('warning');
  process.execve?.('/bin/sh', ['sh', '-c', INIT, 'idlefence', ...command], process.env);
}
