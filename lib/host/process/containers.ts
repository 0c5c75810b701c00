// A container is started by its engine, so it inherits nothing from the job that asked for it, and outlives `docker run`.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { isSame, type ProcessStatus, readProc, readStatus } from './proc.ts';

/** A container, named by its first process. */
export interface Container extends ProcessName {
  readonly id: string;
  /** The command that can describe the container: `docker` or `podman`. */
  readonly engine: string;
}

interface ContainerDescription {
  readonly name: string;
  /** Its engine starts it again whenever it ends, as for a monitoring agent or a shared builder. */
  readonly isService: boolean;
}

/** The program that is the parent of a container's processes, and the engine that goes with it. */
const ENGINES = new Map([
  ['containerd-shim', 'docker'],
  ['conmon', 'podman'],
]);
const MOST_REMEMBERED = 2000;
const descriptions = new Map<string, ContainerDescription>();
const asking = new Map<string, Promise<unknown>>();

/** Finds the running containers in a scan that have started since `startTicks`. */
export function containersIn(processes: readonly ProcessStatus[], startTicks = 0): Container[] {
  const byPid = new Map(processes.map((status) => [status.pid, status]));
  return processes.flatMap(({ pid, parent, zombie, startTicks: own }) => {
    if (zombie || own < startTicks || parent === process.pid) return [];
    const engine = ENGINES.get((byPid.get(parent) ?? readStatus(parent))?.name ?? '');
    const [id] = (engine && readProc(`${parent}/cmdline`)?.match(/\b[\da-f]{64}\b/)) || [];
    return engine && id ? [{ pid, startTicks: own, id, engine }] : [];
  });
}

/** Asks each container's engine about it, unless that has answered before. One that does not answer stays undescribed. */
export async function describeContainers(containers: readonly Container[]): Promise<void> {
  if (descriptions.size > MOST_REMEMBERED) descriptions.clear();
  const ask = ({ engine, id }: Container): Promise<unknown> =>
    promisify(execFile)(engine, ['inspect', '--format', '{{.HostConfig.RestartPolicy.Name}} {{.Name}}', id], {
      timeout: 10 * SECOND,
    }).then(({ stdout }) => {
      const [policy, name = ''] = stdout.trimEnd().split(/ \/?/);
      descriptions.set(id, { name, isService: policy === 'always' || policy === 'unless-stopped' });
    });
  for (const container of containers.filter(({ id }) => !descriptions.has(id))) {
    const { id } = container;
    if (asking.has(id)) continue;
    const answered = Promise.allSettled([ask(container)]).finally(() => asking.delete(id));
    asking.set(id, answered);
  }
  await Promise.all(containers.map(({ id }) => asking.get(id)));
}

export const containerName = ({ id }: Container): string => descriptions.get(id)?.name ?? id.slice(0, 12);

export const isNamedAfter = (container: Container, mark: string): boolean => containerName(container).includes(mark);

/**
 * Whether a container that started while the work ran may belong to that work. In doubt, it does.
 * @param succeeded the work ended well, so a container that this user cannot even ask about is taken for someone else's
 */
export function mayBelongTo(container: Container, mark: string, succeeded: boolean): boolean {
  const description = descriptions.get(container.id);
  if (!description) return !succeeded;
  const namedAfterRun = /idlefence-[\w.-]*[\da-f]{20}/.test(description.name);
  return isNamedAfter(container, mark) || (!namedAfterRun && !description.isService);
}

/** Narrows down, over several scans, which containers one piece of work can have started. */
export class SuspectContainers {
  /** The containers that were running when the work's last process was first found gone. */
  #atEnd: readonly Container[] | undefined;

  /** Call it after each scan. Work that has no process left cannot start a container, so later ones are left out. */
  among(running: readonly Container[], workHasProcesses: boolean): Container[] {
    this.#atEnd = workHasProcesses ? undefined : (this.#atEnd ?? running);
    return running.filter((container) => this.#atEnd?.some((suspect) => isSame(suspect, container)) ?? true);
  }
}

/** Asks the containers' engines about them, and returns those that may belong to the work. */
export async function containersLeftBy(
  containers: readonly Container[],
  mark: string,
  succeeded: boolean,
): Promise<Container[]> {
  await describeContainers(containers);
  return containers.filter((container) => mayBelongTo(container, mark, succeeded));
}
