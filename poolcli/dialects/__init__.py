"""One module of data for each framework. Nothing past `request` knows them, but to name one."""

from poolcli.dialects import dfdx, etl, jittor, mxnet, onnx, tensorflow, torch

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        dfdx.DFDX,
        etl.ETL,
        etl.ETL_CUDNN,
        jittor.JITTOR,
        mxnet.MXNET,
        torch.TORCH,
        onnx.ONNX,
        tensorflow.TENSORFLOW,
    )
}
