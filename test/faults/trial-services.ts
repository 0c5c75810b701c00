import { MessageChecker } from './message-checker.ts';
import { Network } from './network.ts';
import { Table } from './table.ts';
import { TerminationChecker } from './termination-checker.ts';
import type { World } from './world.ts';

/** The services that the shipped code runs against, and the checkers that watch it. */
export interface TrialServices {
  readonly world: World;
  readonly network: Network;
  readonly table: Table;
  readonly messageChecker: MessageChecker;
  readonly terminationChecker: TerminationChecker;
}

export function createServices(world: World): TrialServices {
  const terminationChecker = new TerminationChecker(world);
  const table = new Table(world, (id) => terminationChecker.recordExpired(id));
  return { world, terminationChecker, table, network: new Network(world), messageChecker: new MessageChecker(world) };
}
