import { resolve } from 'node:path';
import { AssetStaging, Stack } from 'aws-cdk-lib';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import type { Construct } from 'constructs';

export interface WorkerAssetProps {
  /** A local folder. */
  readonly path: string;
  readonly group: Construct;
  readonly role: IGrantable;
}

/**
 * Uploads a folder for the group's instances, and returns its S3 URL. The key starts with a prefix of the group's own,
 * and the role may read all that has the prefix. A grant on one key would be gone, after the next deploy, for the
 * instances that are still booting with the old user data, and the CDK's own grant opens every asset of the account.
 */
export function workerAsset(scope: Construct, id: string, { path, group, role }: WorkerAssetProps): string {
  const stack = Stack.of(scope);
  const staging = new AssetStaging(scope, id, { sourcePath: resolve(path) });
  const { bucketName, objectKey, s3ObjectUrl } = stack.synthesizer.addFileAsset({
    packaging: staging.packaging,
    fileName: staging.relativeStagedPath(stack),
    sourceHash: `idlefence-${group.node.addr}-${staging.assetHash}`,
    displayName: staging.node.path,
  });
  const keys = objectKey.replace(staging.assetHash, '*');
  const resourceArns = [`arn:${stack.partition}:s3:::${bucketName}/${keys}`];
  Grant.addToPrincipal({ grantee: role, actions: ['s3:GetObject'], resourceArns });
  return s3ObjectUrl;
}
