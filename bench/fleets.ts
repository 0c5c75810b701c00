import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DynamoDB } from '@aws-sdk/client-dynamodb';
import { marshall } from '@aws-sdk/util-dynamodb';
import type { AutoScalingScaleInEvent } from 'aws-lambda';
import pLimit from 'p-limit';
import { SIMULATED_ACCOUNT } from '../lib/sim/fakes.ts';
import type { Harness } from './harness.ts';
import { type FleetMember, GROUP, hex, makeRecord, ZONES } from './records.ts';

export interface FleetShape {
  readonly size: number;
  readonly idleShare: number;
  /** The number of records of idle instances that were terminated minutes ago, and so come first in the index. */
  readonly dead?: number;
  /** @default made up */
  readonly members?: readonly FleetMember[];
}

export interface SeededFleet {
  readonly table: string;
  /** Removes the claims on these instances, so that every process meets the same fleet. */
  restore(ids: readonly string[]): Promise<void>;
  /** Writes a scale-in event that suggests them all, and gives its path. */
  eventFile(wanted: number): string;
}

function makeEvent(members: readonly FleetMember[], wanted: number): AutoScalingScaleInEvent {
  const { partition, region, accountId } = SIMULATED_ACCOUNT;
  const InstanceMarketOption = 'on-demand';
  return {
    AutoScalingGroupARN: `arn:${partition}:autoscaling:${region}:${accountId}:autoScalingGroup:0:autoScalingGroupName/${GROUP}`,
    AutoScalingGroupName: GROUP,
    Cause: 'SCALE_IN',
    CapacityToTerminate: ZONES.map((AvailabilityZone, index) => ({
      AvailabilityZone,
      InstanceMarketOption,
      Capacity: Math.floor((wanted + index) / ZONES.length),
    })),
    Instances: members.map(({ id, zone }) => ({
      AvailabilityZone: zone,
      InstanceId: id,
      InstanceType: 'c7g.4xlarge',
      InstanceMarketOption,
    })),
  };
}

/** A table with a record for each instance. Ids, and which instances are idle, are new in every run. */
export async function makeFleet(
  harness: Harness,
  { size, idleShare, dead = 0, members: given }: FleetShape,
): Promise<SeededFleet> {
  await harness.meter();
  const table = await harness.newTable();
  const all = Array.from({ length: size + dead }, (_, index) => ({
    id: given?.[index]?.id ?? `i-0${hex()}${hex()}`,
    zone: ZONES[index % 3] ?? '',
  }));
  const now = Date.now();
  const stateAt = (index: number) => (index >= size ? 'dead' : index < size * idleShare ? 'idle' : 'busy');
  const records = new Map(all.map((member, index) => [member.id, makeRecord(member, stateAt(index), now)]));
  const client = new DynamoDB({ endpoint: harness.endpoints.dynamodb });
  async function restore(ids: readonly string[]): Promise<void> {
    const puts = ids.map((id) => ({
      PutRequest: { Item: marshall(records.get(id), { removeUndefinedValues: true }) },
    }));
    const batches = Array.from({ length: Math.ceil(puts.length / 25) }, (_, batch) =>
      puts.slice(25 * batch, 25 * (batch + 1)),
    );
    await pLimit(4).map(batches, (batch) => client.batchWriteItem({ RequestItems: { [table]: batch } }));
  }
  await restore([...records.keys()]);
  const members = all.slice(0, size).sort((a, b) => (a.id < b.id ? -1 : 1));
  return {
    table,
    restore,
    eventFile(wanted) {
      const path = join(harness.folder, `${table}-${wanted}.json`);
      writeFileSync(path, JSON.stringify(makeEvent(members, wanted)));
      return path;
    },
  };
}
